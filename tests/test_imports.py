"""The package has no import cycle, and a run imports only the modules that it uses."""

import graphlib
import subprocess
import sys

import grimp


def test_import_graph_has_no_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("stanlite", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError
    assert order.index("stanlite.results.fit") < order.index("stanlite.model")


DEFERRED_MODULES = (
    "stanlite.library.complex_numbers.fourier",
    "stanlite.library.distributions.multivariate",
    "stanlite.library.solvers",
    "stanlite.library.spectral",
    "stanlite.mcmc.kernels.hmc",
    "stanlite.mcmc.kernels.langevin",
    "stanlite.mcmc.kernels.metropolis",
    "stanlite.mcmc.kernels.rmhmc",
    "stanlite.mcmc.tempering.kernel",
    "stanlite.results.loading",
    "stanlite.results.stan_csv",
    "stanlite.results.zero_variance",
    "stanlite.backends.native.pipeline",
    "stanlite.codegen.source",
    "stanlite.frontend.parser",
    "stanlite.frontend.typecheck",
    "autograd",
    "lark",
    "scipy",
)


def test_cached_sample_does_not_import_deferred_modules():
    code = (
        "import sys, stanlite\n"
        "stanlite.Model.from_string('parameters { real x; } model { x ~ normal(0, 1); }').sample(seed=1)\n"
        "print(*sys.modules)"
    )
    for _ in range(2):  # the first run fills the caches
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    modules = set(result.stdout.split())
    assert "stanlite.library.distributions.unbounded" in modules
    assert not modules.intersection(DEFERRED_MODULES)
