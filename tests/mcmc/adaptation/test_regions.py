"""Comparison of regions, on a mixture of two normals whose masses are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from stanlite import Model
from stanlite.mcmc.adaptation.options import RegionOptions
from stanlite.mcmc.adaptation.regions import Region
from stanlite.mcmc.metric import create_unit_metric

PROGRAM = """data { real location; real scale; real log_weight; } parameters { real x; }
model {
  target += log_sum_exp(normal_lpdf(x | -location, 1), normal_lpdf(x | location, scale) + log_weight);
}"""
DEFAULT_OPTIONS = RegionOptions()


@pytest.fixture(scope="module")
def create_regions():
    base = Model.from_string(PROGRAM, {"location": 1, "scale": 1, "log_weight": 0})

    def create_pair(location=100.0, scale=1.0, log_weight=0.0, is_stuck=False, options=DEFAULT_OPTIONS):
        """Return the regions at the two components' means. Each metric overstates the scale by 2."""
        model = base.with_data({"location": location, "scale": scale, "log_weight": log_weight})
        regions = []
        for x, component_scale, stuck in ((-location, 1.0, False), (location, scale, is_stuck)):
            metric = create_unit_metric(1, 0)
            metric.scale[0] = 2 * component_scale
            view = SimpleNamespace(
                metric=metric,
                model_position=np.array([x]),
                step_size=SimpleNamespace(value=1.0),
                is_stuck=stuck,
                mean_log_density=model.log_density([x]),
                log_jacobian=0.0,
                log_density_slope=0.0,
            )
            regions.append(Region(model._bound.density, view, options))
        return regions

    return create_pair


@pytest.mark.parametrize(("max_dimension", "log_volume_error"), [(1, 0), (0, np.log(2))])
def test_log_mass_uses_the_hessian_up_to_a_dimension(create_regions, max_dimension, log_volume_error):
    _, region = create_regions(
        scale=0.1, log_weight=-3, options=RegionOptions(max_hessian_dimension=max_dimension)
    )
    assert region.log_mass == pytest.approx(-3 - 0.5 * np.log(2 * np.pi) + log_volume_error, abs=1e-4)


@pytest.mark.parametrize(("log_weight", "expected"), [(-17.9, False), (-18.1, True)])
def test_negligible_margin(create_regions, log_weight, expected):
    major, minor = create_regions(log_weight=log_weight)
    assert (minor.is_negligible_beside(major), major.is_negligible_beside(minor)) == (expected, False)


def test_low_density_with_equal_mass_is_not_negligible(create_regions):
    narrow, wide = create_regions(scale=1e10)
    assert narrow.mean_log_density - wide.mean_log_density > 20
    assert not wide.is_negligible_beside(narrow)


@pytest.mark.parametrize(("location", "expected"), [(2.3, False), (2.35, True)])
def test_barrier_depth(create_regions, location, expected):
    """The barrier is location ** 2 / 2 - log(2) deep, which is 2 at 2.32."""
    left, right = create_regions(location)
    assert left.is_separated_from(right) == right.is_separated_from(left) == expected


def test_stuck_region_is_negligible_and_not_a_mode(create_regions):
    healthy, stuck = create_regions(is_stuck=True)
    assert stuck.is_negligible_beside(healthy) and not stuck.is_separated_from(healthy)
