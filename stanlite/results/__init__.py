"""The result of a run: its draws, summary and diagnostics, its predictions and its exports."""

from stanlite.results.fit import Fit
from stanlite.results.summary import Summary

__all__ = ["Fit", "Summary"]
