"""Programs for the tests of the CmdStan installation, and a way to run an executable in this process."""

import json
from pathlib import Path

import numpy as np

from stanlite.cmdstan.entry import run_tool
from stanlite.cmdstan.scripts import EmbeddedProgram, write_executable

# The posterior of theta is Beta(3, 9), and x is normal with the correlation 0.9.
PROGRAM = """
data { int N; array[N] int<lower=0, upper=1> y; }
transformed data { real shift = normal_rng(0, 1); }
parameters { real<lower=0, upper=1> theta; vector[2] x; }
model {
  y ~ bernoulli(theta);
  x[1] ~ normal(0, 1);
  x[2] ~ normal(0.9 * x[1], sqrt(0.19));
}
generated quantities {
  real odds = theta / (1 - theta), noise = normal_rng(0, 1), constant = shift;
}
"""
DATA = {"N": 10, "y": [0, 1, 0, 0, 0, 0, 0, 0, 0, 1]}


def run_model(command_line, program=PROGRAM, data=DATA):
    """Return the exit status of the executable of `program`, in the working directory."""
    write_executable(Path("model"), EmbeddedProgram("test_model", "test.stan", program))
    Path("data.json").write_text(json.dumps(data))
    return run_tool("model", ["model", "data", "file=data.json", *command_line.split()])


def read_table(path="output.csv"):
    lines = [line for line in Path(path).read_text().splitlines() if not line.startswith("#")]
    return dict(zip(lines[0].split(","), np.loadtxt(lines[1:], delimiter=",", ndmin=2).T))
