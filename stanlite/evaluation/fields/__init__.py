"""Builds the coordinates in which the latent fields of a Stan program have a sparse Hessian."""
