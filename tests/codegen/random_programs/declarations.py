"""The data, parameters and fixed functions that random programs use."""

import re

import numpy as np

SIZES = ("N", "K", "J")
DATA = """\
int one; vector[N] y; vector[N] x; vector[K] u; vector[J] w; matrix[N, K] X;
array[N] int hit; array[N] int count;
array[N] int N_N; array[N] int N_K; array[N] int N_J;
array[K] int K_N; array[K] int K_K; array[K] int K_J;
array[J] int J_N; array[J] int J_K; array[J] int J_J;
int flag; int mode; int length; array[3] int kinds;"""
PARAMETERS = "real<lower=0> sigma; vector[K] b; vector[J] c; vector<lower=0>[J] tau; matrix[J, K] B;"
# A random function has every variable in scope. Each call gives new values to the first four.
SHARED_PARAMETERS = (
    "real a, vector b, vector c, int mode, real sigma, vector tau, matrix B, int N, int K, int J, "
    + ", ".join(re.sub(r"(array)?\[.*?\]", lambda size: "array[]" if size[1] else "", DATA).split(";")[:-1])
    .replace(" int mode,", "")
    .replace("\n", "")
)
SHARED_ARGUMENTS = ", ".join(parameter.split()[-1] for parameter in SHARED_PARAMETERS.split(",")[4:])
FUNCTIONS = """\
real dispatched(real z, int k) {
  if (k == 0) return z;
  if (k == 1 || k == 3) return sin(z);
  if (k == 2) return tanh(z);
  reject("rejected");
}
real clipped(real z) { if (z > 0.4321) return 0.4 + 0.1 * z; if (z < -0.4321) return sin(z); return z; }
real first_above(vector v, real level) {
  for (i in 1:rows(v)) if (v[i] > level) return v[i] / i;
  return level;
}
real nested(real z, int n) { if (n <= 0) return z; return sin(z) + 0.5 * nested(0.9 * z, n - 1); }
vector halved(vector v, int n) { if (n <= 0) return v; return 0.5 * halved(sin(v), n - 1) + v; }
vector smoothed(vector v) {
  vector[rows(v)] s = v;
  for (i in 2:rows(v)) s[i] = 0.5 * s[i - 1] + v[i];
  return s;
}
vector either(vector v, vector other, real z) { if (z > 0.1234) return v; return other; }
tuple(real, vector) centred(vector v) { return (mean(v), v - mean(v)); }
real bell_lpdf(real z, real mu) { return normal_lupdf(z | mu, 1.5) - 0.1 * square(mu); }
real shrunk_lp(real z) { z ~ normal(0, 2); return 0.5 * z; }
"""


def build_source(program):
    """Return the text of `program`, functions and a model block, with the declarations that it uses."""
    used = set(re.findall(r"\w+", str(program)))
    shared, model = str(program).split("model {")
    functions = re.findall(r"(^\S.*? (\w+?)(?:_lpdf)?\(.*\n(?:[ }].*\n)*)", FUNCTIONS, re.MULTILINE)
    functions, data, parameters = (
        "".join(text for text, name in declarations if name in used)
        for declarations in (functions, *(re.findall(r"([^;]* (\w+);)", text) for text in (DATA, PARAMETERS)))
    )
    return (
        f"functions {{\n{functions}{shared}}}\ndata {{ int N; int K; int J; {data} }}\n"
        f"parameters {{ real a; {parameters} }}\nmodel {{{model}"
    )


def draw_data(seed):
    """Sizes on both sides of the vector width and of a tile. Half of the data sets repeat their rows."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 2, 3, 7, 8, 9, 17, 32, 33, 47, 70, 128, 129, 300])
    sizes = {"N": rows, "K": rng.choice([1, 2, 3, 5, 9]), "J": rng.choice([1, 2, 4, 5, 8, 11])}
    N, K, J = sizes.values()
    data = {"y": rng.normal(size=N), "x": rng.normal(size=N) / 2, "X": rng.normal(size=(N, K)) / K}
    data |= {"hit": rng.integers(2, size=N), "count": rng.poisson(1.5, N)}
    data |= {f"{a}_{b}": rng.integers(sizes[b], size=sizes[a]) + 1 for a in SIZES for b in SIZES}
    if rng.random() < 0.2:
        data["X"][:, -1] = data["X"][:, 0] * rng.integers(2)  # a column that is repeated, or zero
    if rng.random() < 0.5:
        copied, unique_column = rng.integers(N // 8 + 1, size=N), rng.choice(["y", "hit", "none"])
        by_row = {"y", "x", "X", "hit", "count", "N_N", "N_K", "N_J"} - {unique_column}
        data |= {name: data[name][copied] for name in by_row}
    return data | sizes | {"one": 1, "u": rng.normal(size=K), "w": rng.normal(size=J)} | draw_switches(rng)


def draw_switches(rng):
    switches = {"flag": rng.integers(2), "mode": rng.integers(3), "length": rng.integers(4)}
    return switches | {"kinds": rng.integers(rng.integers(1, 5), size=3)}
