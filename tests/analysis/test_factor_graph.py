"""The factors of a program, and their independence of its spelling."""

import pytest
from frontend.trees import check_code

from stanlite.analysis.dataflow import Role
from stanlite.analysis.factor_graph import FactorGraph, FactorKind
from stanlite.analysis.group_effects import find_effects
from stanlite.frontend.syntax import Literal, Slice, Variable, walk_tree


def create_program(model, transformed=""):
    return check_code(f"""data {{ int J; array[J] int g; int flag; vector[J] y; }}
    parameters {{ real mu; real<lower=0> tau; array[J] vector[2] a; }}
    transformed parameters {{ {transformed} }} model {{ {model} }}""")


def list_leaves(tree):
    """Return the names and numbers in `tree`, with ":" for a slice."""
    nodes = (node for node in walk_tree(tree) if isinstance(node, Variable | Literal | Slice))
    return [":" if isinstance(node, Slice) else node[1] for node in nodes]


LOOPS = "for (j in 1:J) for (k in 1:2)"
SPELLINGS = [
    (f"{LOOPS} a[j, k] ~ normal(mu, tau);", ""),
    (f"{LOOPS} a[j][k] ~ normal(mu, tau);", ""),
    (f"{LOOPS} a[:, k][j] ~ normal(mu, tau);", ""),
    (f"{LOOPS} a[j]'[k] ~ normal(mu, tau);", ""),
    (f"{LOOPS} target += normal_lpdf(a[j][k] | mu, tau);", ""),
    (f"{LOOPS} target += 1 - (2 - normal_lupdf(a[j, k] | mu, tau));", ""),
    (f"{LOOPS} {{ real lp = normal_lpdf(a[j, k] | mu, tau); target += lp; }}", ""),
    (f"real lp; lp = 0; {LOOPS} lp = normal_lpdf(a[j, k] | mu, tau) + lp; target += lp;", ""),
    ("target += lprior;", f"real lprior = 0; {LOOPS} lprior += normal_lpdf(a[j][k] | mu, tau);"),
]


@pytest.mark.parametrize(("model", "transformed"), SPELLINGS)
def test_equivalent_spellings_give_equal_factors_and_effects(model, transformed):
    program = create_program(model, transformed)
    graph = FactorGraph(program)
    (factor,) = graph.factors
    assert (factor.kind, factor.distribution.name, factor.variable) == (FactorKind.DENSITY, "normal", "a")
    assert list_leaves(factor.indexes) == [loop.variable.name for loop in factor.loops] == ["j", "k"]
    assert list_leaves(factor.arguments) == ["mu", "tau"]
    assert graph.find_dependencies(factor) == {
        ("a", Role.OUTCOME),
        ("mu", Role.HYPERPARAMETER),
        ("tau", Role.HYPERPARAMETER),
        ("J", Role.INDEX),
    }
    (effect,) = find_effects(program)
    assert (effect.parameter.name, effect.centred, effect.statements) == ("a", True, ())
    assert list_leaves(effect.results) == ["mu", "tau"]


@pytest.mark.parametrize("element", ["a[j, k]", "a[j][k]"])
def test_standardized_effect_is_found_through_chained_indexes(element):
    model = f"{LOOPS} {{ {element} ~ std_normal(); y[j] ~ normal(mu + tau * {element}, 1); }}"
    (effect,) = find_effects(create_program(model))
    assert (effect.centred, list_leaves(effect.results)) == (False, ["mu", "tau"])


@pytest.mark.parametrize(
    "model",
    [
        "real lp = @; lp *= 2; target += lp;",
        "real lp = @; target += lp; lp += 1;",
        "real lp = @; target += lp; target += lp;",
        "real lp = @; if (flag) lp = 0; target += lp;",
        "real lp = @; for (j in 1:J) target += lp;",
        "real lp = @; if (flag) target += lp;",
        "real lp = @; target += -lp;",
        "real lp = @; lp += lp; target += lp;",
        "real lp; if (flag) lp = @; else target += lp;",
        "for (j in 1:J) { real lp = @; if (flag) continue; target += lp; }",
        "target += -@;",
        "target += @ + a[1];",
    ],
)
def test_density_that_is_not_added_exactly_once_is_opaque(model):
    factors = FactorGraph(create_program(model.replace("@", "normal_lpdf(mu | 0, tau)"))).factors
    assert {factor.kind for factor in factors} == {FactorKind.TERM}


def test_factor_reports_conditions_truncation_and_event_axes():
    model = """if (flag) a ~ multi_normal([0, 0], identity_matrix(2));
    else if (J > 1) y[g] ~ normal(mu, 1) T[0, ];"""
    prior, observation = FactorGraph(create_program(model)).factors
    assert (prior.event_axes, prior.is_vectorized) == ([1], [True, False, False])
    assert [(list_leaves(node), value) for node, value in observation.conditions] == [
        (["flag"], False),
        (["J", 1], True),
    ]
    assert (list_leaves(observation.truncation.lower), observation.truncation.upper) == ([0], None)
    assert (observation.event_axes, list_leaves(observation.indexes)) == ([], ["g"])


def test_dependencies_have_roles_and_include_jumps():
    model = "real m = mu * size(y); for (j in 1:J) { if (flag) break; target += m * a[g[j], 1]; }"
    graph = FactorGraph(create_program(model))
    assert graph.find_dependencies(graph.factors[0]) == {
        ("mu", Role.VALUE),
        ("a", Role.VALUE),
        ("y", Role.SIZE),
        ("g", Role.INDEX),
        ("J", Role.INDEX),
        ("flag", Role.CONDITION),
    }
