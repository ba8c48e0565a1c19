"""How each sampler is run: 4 chains of 1,000 draws on all cores, and otherwise its own defaults.

A contender takes a program, its data and a seed. It returns a function that samples, and one that reads a
variable from the result as (chains, draws, ...).
"""

import importlib
import importlib.util
import json
import os
from functools import partial
from pathlib import Path

CORES = min(4, os.cpu_count() or 1)


def _prepare_stanlite(program, data, seed, **options):
    import stanlite

    model = stanlite.Model(program, data)
    return partial(model.sample, seed=seed, show_progress=False, **options), lambda fit, name: fit.draws(name)


def _prepare_stanli(program, data, seed, fast_math):
    import stanli

    model = stanli.Model(stan_file=program, data=data, fast_math=fast_math)
    return partial(model.sample, seed=seed, refresh=0, parallel_chains=CORES), lambda fit, name: fit.draws(
        name
    )


def _prepare_nutpie(program, data, seed, adaptation):
    """On stanli's runtime, which speaks BridgeStan's interface and needs no C++ compiler."""
    import nutpie
    import stanli
    from nutpie.compile_stan import CompiledStanModel

    manifest = {
        "name": "model",
        "build_id": stanli.build_id(),
        "mir": stanli.stan_to_mir(Path(program).read_text()),
    }
    values = json.dumps(json.loads(Path(data).read_text()) | {"__stanli": manifest})
    library = nutpie._lib.StanLibrary(stanli._runtime_lib_path())
    bound = nutpie._lib.StanModel(library, {}, {}, {}, seed, values, None)
    model = CompiledStanModel(dims={}, _coords={}, code="", data=None, library=library, model=bound)
    options = {"chains": 4, "cores": CORES, "seed": seed, "save_warmup": False, "progress_bar": False}
    return partial(
        nutpie.sample, model, adaptation=adaptation, **options
    ), lambda fit, name: fit.posterior[name].values


def _prepare_cmdstan(program, data, seed):
    import cmdstanpy

    def read_draws(fit, name):
        values = fit.stan_variable(name)
        return values.reshape(4, -1, *values.shape[1:])

    model = cmdstanpy.CmdStanModel(stan_file=program)
    return partial(model.sample, data, seed=seed, parallel_chains=CORES, show_progress=False), read_draws


# Each with the modules that it needs.
CONTENDERS = {
    "stanlite": (_prepare_stanlite, ["stanlite.model", "stanlite.backends.native.pipeline"]),
    "stanlite-as-written": (partial(_prepare_stanlite, reparameterize=False), ["stanlite.model"]),
    "stanli": (partial(_prepare_stanli, fast_math=False), ["stanli"]),
    "stanli-fast": (partial(_prepare_stanli, fast_math=True), ["stanli"]),
    "nutpie": (partial(_prepare_nutpie, adaptation="diag"), ["nutpie", "stanli"]),
    "nutpie-lowrank": (partial(_prepare_nutpie, adaptation="low_rank"), ["nutpie", "stanli"]),
    "cmdstan": (_prepare_cmdstan, ["cmdstanpy"]),
}


def get_versioned_name(name):
    """Return `name` with the version of its first module's package, as in "nutpie-lowrank 0.16.11"."""
    return f"{name} {importlib.import_module(CONTENDERS[name][1][0].partition('.')[0]).__version__}"


def list_installed_peers():
    def is_installed(name):
        modules = CONTENDERS[name][1]
        return all(importlib.util.find_spec(module) for module in modules) and (
            name != "cmdstan" or "CMDSTAN" in os.environ
        )

    return [name for name in CONTENDERS if not name.startswith("stanlite") and is_installed(name)]
