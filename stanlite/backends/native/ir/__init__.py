"""The intermediate representation, and the means to build, rewrite, print and verify it."""
