"""Functions of complex numbers and complex containers."""
