"""Time per gradient of integrals, stiff ODEs, truncation and Gaussian processes, beside the peers'.

`python benchmarks/slow_corners.py [--only NAME,NAME] [--cmdstan DIRECTORY] [--build-directory DIRECTORY]`

stanli is used if it is installed. Set OPENBLAS_NUM_THREADS=1, so that LAPACK uses one thread.
"""

import argparse
import importlib.util
import json
import resource
import shutil
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from scipy.linalg import blas, lapack

import stanlite

PROGRAMS = Path(__file__).with_suffix("")


def make_row_data(rng, row_count=740):
    x = rng.normal(size=row_count)
    return {
        "N": row_count,
        "x": x,
        "time": 0.1 + rng.weibull(1.5, row_count),
        "event": rng.binomial(1, 0.7, row_count),
        "count": rng.poisson(np.exp(0.3 * x + 0.5 * rng.normal(size=row_count))),
    }


def make_ode_data(rng, state_count=50, time_count=20):
    return {
        "S": state_count,
        "T": time_count,
        "times": np.linspace(0.5, 10, time_count),
        "growth": np.geomspace(1, 1000, state_count),
        "interaction": rng.uniform(0, 2 / state_count, (state_count, state_count)),
        "y": rng.normal(0.5, 0.3, (time_count, state_count)),
    }


def make_truncated_data(rng, row_count=1000):
    x = rng.normal(size=4 * row_count)
    y = rng.gamma(2, np.exp(0.5 + 0.3 * x) / 2)
    kept = np.flatnonzero((y > 0.5) & (y < 8))[:row_count]
    return {
        "N": row_count,
        "Y": y[kept],
        "lb": np.full(row_count, 0.5),
        "ub": np.full(row_count, 8.0),
        "K": 2,
        "Kc": 1,
        "X": np.column_stack([np.ones(row_count), x[kept]]),
        "prior_only": 0,
    }


def make_gp_data(rng, point_count=1000):
    x = rng.uniform(0, 10, point_count)
    return {"N": point_count, "x": x, "y": np.sin(x) + rng.normal(0, 0.5, point_count)}


def factorize_kernel(data, alpha, rho, nugget):
    """Return the squared distances, the kernel, and the Cholesky factor of the kernel plus `nugget`."""
    squares = np.square(np.subtract.outer(data["x"], data["x"])).T
    kernel = alpha**2 * np.exp(squares * (-0.5 / rho**2))
    covariance = kernel.copy(order="F")
    covariance[np.diag_indices_from(covariance)] += nugget
    return squares, kernel, lapack.dpotrf(covariance, lower=1, overwrite_a=1)[0]


def compute_marginal_gp(data, point):
    """Return the log density and gradient of the marginal Gaussian process, by LAPACK."""
    alpha, rho, sigma = np.exp(point)
    squares, kernel, factor = factorize_kernel(data, alpha, rho, sigma**2)
    weights = lapack.dpotrs(factor, data["y"], lower=1)[0]
    value = -0.5 * weights @ data["y"] - np.log(factor.diagonal()).sum() + point.sum()
    inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
    adjoint = blas.dsyr(-1.0, weights, a=inverse, lower=1, overwrite_a=1)  # the lower triangle, negated
    trace = adjoint.trace()
    adjoint *= kernel
    gradient = [
        alpha**2 * trace - 2 * adjoint.sum(),
        -np.vdot(adjoint.T, squares.T) / rho**2,
        -(sigma**2) * trace,
    ]
    return value, np.add(gradient, 1)


def compute_latent_gp(data, point):
    """Return the log density and gradient of the latent Gaussian process, by LAPACK (Murray 2016)."""
    (alpha, rho, sigma), z = np.exp(point[:3]), point[3:]
    squares, kernel, factor = factorize_kernel(data, alpha, rho, 1e-4)
    residuals = (data["y"] - factor @ z) / sigma
    value = -0.5 * (z @ z + residuals @ residuals) - len(z) * point[2] + point[:3].sum()
    z_adjoint = residuals @ factor / sigma
    adjoint = np.tril(np.outer(z_adjoint, z))
    adjoint[np.diag_indices_from(adjoint)] *= 0.5
    adjoint = blas.dtrsm(1.0, factor, adjoint.T, lower=1, trans_a=1, overwrite_b=1)
    adjoint = blas.dtrsm(1.0, factor, adjoint, side=1, lower=1, overwrite_b=1)
    adjoint *= kernel
    gradient = [2 * adjoint.sum(), np.vdot(adjoint.T, squares.T) / rho**2, residuals @ residuals - len(z)]
    return value, np.concatenate([np.add(gradient, 1), z_adjoint - z])


CASES = {
    "weibull_hazard": (make_row_data, None),
    "poisson_lognormal": (make_row_data, None),
    "reaction_diffusion": (make_ode_data, None),
    "food_web": (make_ode_data, None),
    "truncated_gamma": (make_truncated_data, None),
    "gp_cholesky": (make_gp_data, compute_marginal_gp),
    "gp_covariance": (make_gp_data, compute_marginal_gp),
    "gp_latent": (make_gp_data, compute_latent_gp),
}


def measure_gradient(function, point):
    """Return the least CPU seconds of a call of `function`, and the gradient that it returns."""
    gradient = function(point)[1]
    timer = timeit.Timer(lambda: function(point), timer=time.process_time)
    count = max(1, int(0.02 / timer.timeit(1)))
    return min(timer.repeat(7, count)) / count, gradient


def measure_cmdstan(cmdstan, directory, program, data_file, point):
    """Return the CPU seconds that each further point adds to CmdStan's `log_prob`, and the gradient."""
    executable, points, output = directory / program.stem, directory / "points.json", directory / "out.csv"
    if not executable.exists():
        shutil.copy(program, directory)
        subprocess.run(["make", "-C", cmdstan, executable], check=True, capture_output=True)

    def run_points(count):
        points.write_text(json.dumps({"params_r": [point.tolist()] * count}))
        command = [executable, "log_prob", f"unconstrained_params={points}", "data", f"file={data_file}"]
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*command, "output", f"file={output}", "sig_figs=17"], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start

    baseline = min(run_points(1) for _ in range(3))
    count = max(2, int(0.5 / baseline))
    seconds = (min(run_points(1 + count) for _ in range(3)) - baseline) / count
    last_row = [line for line in output.read_text().splitlines() if not line.startswith("#")][-1]
    return seconds, np.array(last_row.split(","), float)[1:]


def measure_case(name, cmdstan, directory):
    make_data, reference = CASES[name]
    rng, program, data_file = np.random.default_rng(1), PROGRAMS / f"{name}.stan", directory / "data.json"
    data = make_data(rng)
    data_file.write_text(json.dumps(data, default=np.ndarray.tolist))
    model = stanlite.Model(program, data)
    point = rng.uniform(-0.5, 0.5, model.dimension)
    seconds, gradient = measure_gradient(model.log_density_gradient, point)
    peers = {}
    if reference:
        peers["LAPACK"] = measure_gradient(lambda x: reference(data, x), point)
    else:
        if importlib.util.find_spec("stanli"):
            import stanli

            peer = stanli.Model(stan_file=program, data=data_file)
            peers["stanli"] = measure_gradient(peer.log_prob_grad, point)
        if cmdstan:
            peers["CmdStan"] = measure_cmdstan(cmdstan, directory, program, data_file, point)
    print(f"{name}: {1e3 * seconds:.3g} ms", flush=True)
    for label, (peer_seconds, expected) in peers.items():
        error = np.abs(gradient - expected).max() / np.abs(expected).max()
        ratio = peer_seconds / seconds
        print(f"  {label}: {1e3 * peer_seconds:.3g} ms, ratio {ratio:.2f}, gradients differ by {error:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(CASES))
    parser.add_argument("--cmdstan", help="a CmdStan installation")
    parser.add_argument("--build-directory", type=Path, help="keeps CmdStan's executables between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.only.split(","):
            measure_case(name, arguments.cmdstan, (arguments.build_directory or Path(temporary)).resolve())


if __name__ == "__main__":
    main()
