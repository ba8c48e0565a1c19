"""The inference methods. Each takes a model and a record of options, and returns a `Fit`."""
