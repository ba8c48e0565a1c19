"""Checks the importance ratios of draws from an approximation."""

import numpy as np

from stanlite.utils.pareto import MAX_PARETO_K, is_heavy_tailed


def check_importance_ratios(k: float, log_ratios: np.ndarray) -> list[str]:
    """Return warnings for heavy-tailed importance ratios, and for draws outside the support."""
    warnings = []
    if is_heavy_tailed(k, log_ratios):
        warnings.append(
            f"The approximation cannot be trusted: its Pareto k is {k:.2f}, "
            f"above {MAX_PARETO_K}, so it does not cover the posterior. Use it only to initialize a sampler."
        )
    if (outside_fraction := np.isinf(log_ratios).mean()) > 0.01:
        warnings.append(
            f"{outside_fraction:.0%} of the approximation is outside the support of the posterior."
        )
    return warnings
