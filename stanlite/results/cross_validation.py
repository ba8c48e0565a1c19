"""The result of cross-validation by refits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from arviz_stats.utils import ELPDData
    from numpy.typing import ArrayLike

    from stanlite.results.draws import Draws


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The held-out log predictive density of each unit: an observation, or a whole group.

    Attributes:
        elpd: The sum of `elpd_i`. Higher is better.
        se: Its standard error, from the variation among the units.
        mcse: Its Monte Carlo error, which more draws reduce.
        p: The effective number of parameters: the fit's own log predictive density minus `elpd`.
        elpd_i: The log predictive density of each unit. Missing values are left out.
        mcse_i: The Monte Carlo error of each.
        fold_i: The fold of each unit, from 1.
        groups: The label of each unit if those are groups, and otherwise None.
        unit_indexes: For each observation, the index of its unit, or -1 if it was never held out.
        observed: The outcomes that were held out.
        warnings: The problems of the refits and of the estimate.
    """

    elpd: float
    se: float
    mcse: float
    p: float
    elpd_i: np.ndarray
    mcse_i: np.ndarray
    fold_i: np.ndarray
    groups: list[str] | None
    unit_indexes: np.ndarray
    observed: Mapping[str, np.ndarray]
    warnings: list[str]

    @property
    def is_reliable(self) -> bool:
        """Whether there are no `warnings`."""
        return not self.warnings

    def __repr__(self) -> str:
        units = f"{len(self.elpd_i)} {'observations' if self.groups is None else 'groups'}"
        return (
            f"{self.fold_i.max()}-fold cross-validation of {', '.join(self.observed)}, over {units}\n"
            f"elpd {self.elpd:.2f}, standard error {self.se:.2f}, Monte Carlo error {self.mcse:.2f}; "
            f"p {self.p:.2f}{'' if self.is_reliable else '; UNRELIABLE, see the warnings'}"
        )


class CrossValidator(Protocol):
    """The function in `methods/cross_validation.py`, which `Fit.cross_validate` imports by name."""

    def __call__(
        self,
        fit: "Draws",
        folds: "int | str | ArrayLike",
        groups: "str | ArrayLike | None",
        subset: "ArrayLike | None",
        variable: str | None,
        executor: "Executor | None",
        seed: int | None,
        changes: Mapping[str, Any],
    ) -> CrossValidation: ...


def convert_to_elpd_data(result: CrossValidation) -> "ELPDData":
    """Return `result` in the form that ArviZ's `compare` takes."""
    import xarray
    from arviz_stats import utils

    # The last release for Python 3.11 has one class for every kind of score.
    create_result = getattr(utils, "ELPDDataLOOKFold", partial(utils.ELPDData, kind="loo_kfold"))
    return create_result(
        elpd=result.elpd,
        se=result.se,
        p=result.p,
        n_samples=0,
        n_data_points=len(result.elpd_i),
        scale="log",
        warning=not result.is_reliable,
        good_k=None,
        elpd_i=xarray.DataArray(result.elpd_i),
        n_folds=int(result.fold_i.max()),
    )
