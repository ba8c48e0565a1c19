"""The evidence (marginal likelihood) of a model, and Bayes factors."""
