"""Plans the sum over a program's integer parameters, once its data are known."""
