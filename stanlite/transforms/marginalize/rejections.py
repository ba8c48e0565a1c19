"""Keeps an error at some values of the integers from rejecting the point for all of them.

A library function that checks its arguments is replaced by a total version, or the program is refused.
"""

import re
from collections.abc import Callable, Collection, Sequence

from stanlite.analysis.dataflow import list_controls
from stanlite.analysis.slicing import iterate_simple_statements
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import (
    Call,
    Conditional,
    Expression,
    FunctionName,
    Logical,
    Statement,
    get_referenced_names,
    walk_tree,
)
from stanlite.library.distributions.distribution import DISTRIBUTIONS
from stanlite.library.registry import FUNCTIONS
from stanlite.library.runtime.total_densities import NAN_SUFFIX, SCALAR_DOMAINS, TOTAL_SUFFIX
from stanlite.transforms.marginalize.expressions import make_refusal

# The library functions that can reject finite real arguments, and have no total version.
_PARTIAL_FUNCTIONS = re.compile(
    r"acosh|atanh|bessel_second_kind|modified_bessel_second_kind|log_modified_bessel_first_kind|beta"
    r"|inv_erfc|gamma_[pq]|(inv_)?inc_beta|log_(rising|falling)_factorial|lambert_w.*|hypergeometric_\dF\d"
    r"|hypergeometric_pFq|.*_qf|binary_log_loss|quantile|linspaced_(vector|row_vector|array)|container_log_mix"
    r"|cholesky_decompose|chol2inv|.*_spd|.*_sym|gp_.*_cov|.*_unconstrain|hmm_.*|laplace_.*"
    r"|ode_.*|dae.*|integrate_.*|algebra_solver.*|solve_(newton|powell).*"
    r"|(lkj_|(inv_)?wishart|gaussian_dlm_obs|categorical_logit_glm).*"
)


def is_total_density(node: object) -> bool:
    """Return whether `node` calls a density that is log(0) outside its domain."""
    callee = getattr(node, "callee", None)
    return isinstance(callee, Overload) and callee.function.__name__.endswith(TOTAL_SUFFIX)


def _is_library_density(node: Call) -> bool:
    return isinstance(node.callee, Overload) and node.kind.is_density and node.distribution in DISTRIBUTIONS


def _replace_function(node: Call, name: str) -> Call:
    assert isinstance(node.callee, Overload)
    return node._replace(callee=node.callee._replace(function=FUNCTIONS[name]))


def replace_outer_densities(node: Expression) -> Expression:
    """Return the term `node` with log(0) outside the domain of each density that is its whole value."""
    if isinstance(node, Conditional):
        then, otherwise = map(replace_outer_densities, (node.then, node.otherwise))
        return node._replace(then=then, otherwise=otherwise)
    if isinstance(node, Call) and _is_library_density(node):
        return _replace_function(node, f"{node.distribution}{TOTAL_SUFFIX}")
    return node


def replace_partial_function(node: Call) -> Call:
    """Return `node` with the version of its function that is NaN outside its domain, if there is one."""
    if not isinstance(node.callee, Overload) or is_total_density(node):
        return node
    if _is_library_density(node):
        return _replace_function(node, f"{node.distribution}{NAN_SUFFIX}")
    name, distribution = node.callee.function.__name__, node.distribution or ""
    if name in SCALAR_DOMAINS or (distribution in DISTRIBUTIONS and name in DISTRIBUTIONS[distribution].cdfs):
        return _replace_function(node, name + NAN_SUFFIX)
    return node


def check_partial_functions(
    statements: Sequence[Statement], names: Collection[str], find_bodies: Callable[[object], object]
) -> None:
    """Refuse a call in `statements` that may reject, if the variables `names` decide whether it does.

    `find_bodies(tree)` returns the bodies of the user's functions that `tree` calls.
    """

    def is_dependent(tree: object) -> bool:
        return not get_referenced_names(tree).isdisjoint(names)

    def find_dependent_parts(node: object) -> object:
        match node:
            case Conditional(condition=test) | Logical(left=test) if is_dependent(test):
                return node
            case Call() if is_dependent(node):
                return node._replace(
                    arguments=tuple(x for x in node.arguments if isinstance(x, FunctionName))
                )
        return ()

    for statement, ancestors in iterate_simple_statements(statements):
        tests = tuple(test for test, _ in list_controls(ancestors))
        parts = tuple(map(find_dependent_parts, walk_tree((statement, tests))))
        tree = (statement if is_dependent(tests) else (), parts)
        for node in walk_tree((tree, find_bodies(tree))):
            if isinstance(node, Call) and isinstance(node.callee, Overload):
                spellings = (node.name, node.callee.function.__name__)
                if any(map(_PARTIAL_FUNCTIONS.fullmatch, spellings)):
                    reason = f"'{node.name}' may reject for only some of their values"
                    hint = "call it for each value in a loop of its own, and index the results"
                    raise make_refusal(reason, node.span, hint)
