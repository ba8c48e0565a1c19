"""The kinds of Stan function, which the suffix of a function's name determines."""

from enum import Enum
from functools import lru_cache


class FunctionKind(Enum):
    """The kind of a function. `suffix` ends its name, and the Boolean attributes classify it."""

    PLAIN = ""
    LPDF = "_lpdf"
    LPMF = "_lpmf"
    LUPDF = "_lupdf"
    LUPMF = "_lupmf"
    CDF = "_cdf"
    LCDF = "_lcdf"
    LCCDF = "_lccdf"
    RNG = "_rng"
    LP = "_lp"
    JACOBIAN = "_jacobian"

    def __init__(self, suffix: str) -> None:
        self.suffix = suffix
        self.is_unnormalized = suffix in ("_lupdf", "_lupmf")
        self.is_density = self.is_unnormalized or suffix in ("_lpdf", "_lpmf")
        self.is_probability = self.is_density or suffix in ("_cdf", "_lcdf", "_lccdf")  # takes a `|`
        self.increments_target = suffix in ("_lp", "_jacobian")
        self.has_side_effects = self.increments_target or suffix == "_rng"
        self.may_drop_constants = self.is_unnormalized or suffix == "_lp"

    @property
    def normalized(self) -> "FunctionKind":
        """LPDF for LUPDF, LPMF for LUPMF, and otherwise this kind."""
        return _NORMALIZED_KINDS.get(self, self)


_NORMALIZED_KINDS = {FunctionKind.LUPDF: FunctionKind.LPDF, FunctionKind.LUPMF: FunctionKind.LPMF}
_KINDS_BY_SUFFIX = {kind.suffix: kind for kind in FunctionKind}


def split_function_name(name: str) -> tuple[str, FunctionKind]:
    """Return `name` without its suffix, and its kind: `("normal", LPDF)` for "normal_lpdf"."""
    stem, separator, suffix = name.rpartition("_")
    kind = _KINDS_BY_SUFFIX.get(separator + suffix)
    return (stem, kind) if kind else (name, FunctionKind.PLAIN)


@lru_cache(maxsize=4096)
def get_function_kind(name: str) -> FunctionKind:
    return split_function_name(name)[1]


def get_distribution_name(name: str) -> str | None:
    """Return the distribution of the probability function or generator `name`, or None for other kinds."""
    stem, kind = split_function_name(name)
    return stem if kind.is_probability or kind is FunctionKind.RNG else None


@lru_cache(maxsize=4096)
def get_normalized_name(name: str) -> str:
    """Map `foo_lupdf` to `foo_lpdf` and `foo_lupmf` to `foo_lpmf`. Return any other `name` unchanged."""
    stem, kind = split_function_name(name)
    return stem + kind.normalized.suffix if kind.is_unnormalized else name
