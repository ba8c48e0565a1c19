"""The version of the package."""

__version__ = "0.5.0"
CMDSTAN_VERSION = {"major": 2, "minor": 39, "patch": 0}  # whose files and arguments it reproduces
