"""A bound model tells which of its coordinates pass through a constraint transform."""

from stanlite import Model


def test_bounds_and_constrained_types_are_marked():
    declarations = "complex a; real<lower=0> b; simplex[3] c; real<offset=1> d; tuple(real, real<upper=0>) e;"
    model = Model.from_string(f"parameters {{ {declarations} }}", engine="autograd")
    assert model._bound.is_constrained.tolist() == [False, False, True, True, True, False, False, True]
