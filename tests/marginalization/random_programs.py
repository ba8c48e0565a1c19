"""A seeded generator of small programs with integer parameters, and their check by enumeration."""

import cmath
import contextlib
import math
import random
import re
from unittest import mock

import numpy as np
from marginalization.enumeration import Case, Integer, create_data, list_assignments
from marginalization.oracle import Oracle, ZeroProbability

import stanlite
from stanlite.errors import DomainError, Source
from stanlite.frontend import check_source
from stanlite.frontend.syntax import Evaluate, Tilde, walk_tree
from stanlite.library import OVERLOADS
from stanlite.library.runtime import circuits

STEP = 1e-30  # of the complex-step derivative
PARAMETERS = "real a; real<lower=0> s; real<lower=0, upper=1> p; vector[K] mu; real<lower=0, upper=1> q;"
FUNCTIONS = """
  real pick(int k, real u, real v) { if (k == 1) return u; real t = u * v; if (k > 1) return t; return v; }
  real total(array[] int k) { real t = 0; for (i in k) { t = 0.5 * t + i; } return t; }
  real positive(real u) { if (u < -0.5) reject("too small"); return log(u + 0.6); }
  int depth(int k) { return k <= 0 ? 0 : 1 + depth(k - 1); }
  real shifted_lpdf(real v, int k, real m) {
    if (k > 2) reject("k");
    return normal_lupdf(v | m + k, 1 + k * k);
  }
  real rows_lpdf(vector v, array[] int k, real m) {
    real t = 0;
    for (i in 1:size(k)) t += normal_lupdf(v[i] | m * k[i], 2);
    return t;
  }
  void add_lp(real v, int k, real m) { if (k == 1) return; v ~ cauchy(m * k, 2); }
"""
INTEGER_SETS = [
    [Integer("z", (3,), 0, 1)],
    [Integer("z", (3,), 1, 2), Integer("c", (), 0, 1)],
    [Integer("c", (), -1, 5)],
    [Integer("c", (), 0, 4), Integer("d", (), 1, 2)],
    [Integer("c", (), 0, 3), Integer("d", (), 0, 4, "lower=c, upper=4")],
    [Integer("g", (2, 2), 0, 1)],
]
COUNT = Integer("m", (), 0, 32, "lower=0")  # enumerated until its tail is below rounding error
COUNT_TERMS = [
    "events[n] ~ binomial(m + $I, p);",
    "if ($C) events[n] ~ binomial(m, q);",
    "hit[n] ~ bernoulli(inv_logit($R - p * m));",
    "y[n] ~ normal(p * m + tanh($R), 2);",
]


class ProgramGenerator:
    """In a template, I is an integer, R a real, C a condition, V a vector, S a statement and n the row."""

    def __init__(self, seed):
        self.rng, self.name_count = random.Random(seed), 0
        self.integers = self.rng.choice(INTEGER_SETS)
        reads = {
            "z": [
                "z[n]",
                "z[n]",
                "z[unit[n]]",
                "z[2]",
                "(n > 1 ? z[n - 1] : 1)",
                "sum(z)",
                "z[1 + (z[n] > 0)]",
            ],
            "c": [
                "c",
                "(c < n)",
                "(n <= c)",
                "(c - 1 >= events[n])",
                "(c == n)",
                "(x[n] + 1 > c)",
                "int_step(c - n)",
            ],
            "d": ["d", "(d != n)", "(n > d)"],
            "g": ["g[1 + hit[n], 1]", "g[2][1 + n % 2]", "sum(g[1 + hit[n]])", "max(g[:, 2])"],
        }
        self.has_rows = self.integers[0].name == "z"
        self.reads = [read for integer in self.integers for read in reads[integer.name]]
        self.reals = ["a", "s", "x[n]", "mu[1]"]

    def expand_template(self, template, depth):
        self.name_count += 1
        generators = {
            "I": self.create_integer,
            "R": self.create_real,
            "C": self.create_condition,
            "V": self.create_vector,
            "S": self.create_statement,
        }
        first, *parts = template.replace("#", str(self.name_count)).split("$")
        return first + "".join(generators[part[0]](depth + 1) + part[1:] for part in parts)

    def choose_form(self, simple, compound, depth):
        is_compound = self.rng.random() < 0.9 - 0.25 * depth
        return self.expand_template(self.rng.choice(compound if is_compound else simple), depth)

    def create_integer(self, depth):
        return self.choose_form(
            self.reads, ["($I + $I)", "($I * hit[n])", "($C ? $I : 0)", "depth($I)", "(1 - $I)"], depth + 1
        )

    def create_condition(self, depth):
        simple = ["($I == 1)", "($I > 0)", "hit[n]", "(a > $I)", "(n > 1)"]
        return self.choose_form(simple, ["($C && $C)", "($C || $C)", "!$C"], depth + 1)

    def create_real(self, depth):
        compound = [
            "($R + $R)",
            "($R * $I)",
            "($C ? $R : $R)",
            "mu[1 + ($I > 0)]",
            "pick($I, $R, $R)",
            "tanh($R)",
            "$V[n]",
            "positive($I)",
        ]
        return self.choose_form([*self.reals, "(0.5 * $I)"], compound + ["total(z)"] * self.has_rows, depth)

    def create_vector(self, depth):
        simple = ["x", "(a * x)"] + ["to_vector(z)", "(to_vector(z[unit]) .* x)"] * self.has_rows
        return self.choose_form(
            simple,
            ["($V + $R)", "rep_vector($R, N)", "tanh($V)", "cumulative_sum($V)", "($C ? $V : $V)"],
            depth,
        )

    def create_statement(self, depth):
        simple = [
            "y[n] ~ normal($R, s);",
            "y[n] ~ normal(0, 1 + abs($I));",
            "hit[n] ~ bernoulli(p * ($I > 0));",
            "hit[n] ~ bernoulli(inv_logit($R));",
            "events[n] ~ binomial(1 + $I, p);",
            "events[n] ~ poisson(s * abs($I));",
            "(1 + ($I > 0)) ~ categorical({[p, 1 - p]', [q, 1 - q]'}[1 + ($I == 1)]);",
            "y[n] ~ shifted($I, $R);",
            "add_lp(y[n], $I, $R);",
            "y ~ normal($V, s);",
            "y[n] ~ normal($R, 2) T[-4, 4];",
            "target += 0.3 * $R - normal_lpdf(x[n] | $R, 3);",
            "target += log(p * abs($I) + hit[n]);",
            "y[2:] ~ student_t(4, head($V, N - 1), 2);",
            *["y ~ rows(z, $R);", "target += dot_product(to_vector(z), $V);"] * self.has_rows,
        ]
        compound = [
            "if ($C) { $S } else { $S }",
            "if ($C) { $S }",
            "{ $S $S }",
            "{ real t# = $R; if ($C) t# += $R; y[n] ~ normal(t#, 2); }",
            "{ real t# = 0; for (j# in 1:2) t# += normal_lpdf(y[j#] | $R, 2); target += t#; }",
            "{ real t# = a; for (j# in 1:2) { y[j#] ~ normal(t#, 2); t# = $R; } }",
            "{ real t# = a; for (j# in 1:3) { t# = 0.5 * t# + $R; y[j#] ~ normal(t#, 2); } }",
            "{ vector[N] v# = x; v#[unit[n]] = $R; for (j# in 2:N) v#[j#] += $R; y ~ normal(v#, 2); }",
            "{ vector[N] v#; v#[1] = $R; for (j# in 2:N) v#[j#] = p * v#[j# - 1] + $R; y ~ normal(v#, 2); }",
            "{ matrix[N, 2] m# = rep_matrix(a, N, 2); for (j# in 1:2) m#[n, j#] *= $R;"
            " y[n] ~ normal(m#[n], 2); }",
            "{ vector[N] v# = x; for (j# in 1:2) v#[n] += j# * $R; target += -square(v#); }",
            "for (j# in 1:$I) { $S }",
            "for (j# in 1:2) { if ($C) continue; $S }",
            "for (j# in 1:2) { if ($C) break; y[j#] ~ normal(a + $I, 2); }",
            "{ int k# = 0; while (k# < $I && k# < 2) { k# += 1; y[k#] ~ normal(a, s); } }",
            'if ($C && $I == 0) reject("excluded");',
        ]
        return self.choose_form(simple, compound, depth)

    def create_case(self):
        transformed = ""
        if self.rng.random() < 0.4:
            bound = self.rng.choice(["", "<lower=-1.5>"])
            transformed = self.expand_template(f"vector{bound}[N] eta; for (n in 1:N) eta[n] = $R;", 0)
            self.reals += ["eta[n]", "eta[unit[n]]"]
        rows = self.rng.choice(["1:N", "2:N", "2:2"])
        model = self.expand_template(f"target += -square(a); for (n in {rows}) {{ $S $S }}", -1)
        if len(list_assignments(self.integers)) <= 8 and self.rng.random() < 0.15:
            self.integers = [*self.integers, COUNT]
            prior = "{ int n = 2; m ~ poisson(s * (0.5 + ($I > 0))); }"
            model += self.expand_template(f"{prior} for (n in {rows}) {self.rng.choice(COUNT_TERMS)}", 1)
        definitions = re.split(r"\n(?=  \w)", FUNCTIONS)[1:]
        used = [
            text for text in definitions if re.split(r"_lpdf|\(", text.split()[1])[0] in model + transformed
        ]
        return Case(self.integers, model, "\n".join(used), transformed)


def enumerate_target(program, integers, values):
    """Return the log of the sum over `integers`, and its imaginary part to first order."""
    oracle, targets = Oracle(program), []
    for assignment in list_assignments(integers):
        with contextlib.suppress(ZeroProbability):
            targets.append(oracle.compute_target(values | {k: x.tolist() for k, x in assignment.items()}))
    if not targets:
        return -math.inf, math.nan
    real, imaginary = np.real(targets), np.imag(targets)
    weights = np.exp(real - real.max())
    return real.max() + math.log(weights.sum()), weights @ imaginary / weights.sum()


def constrain_point(point):
    """Return the `PARAMETERS` at a complex `point`."""
    a, log_s, logit_p, *mu = point.tolist()
    p, q = (1 / (1 + cmath.exp(-x)) for x in (logit_p, mu.pop()))
    return {"a": a, "s": cmath.exp(log_s), "p": p, "mu": mu, "q": q}


def check_program(seed, engine):
    """Compare the density of one program, and its derivative in a random direction, with enumeration.

    Return "agrees", "impossible" if both find that the density is 0, or "refused".
    """
    case, rng = ProgramGenerator(seed).create_case(), np.random.default_rng(seed)
    code, data = case.format_program(parameters=PARAMETERS), create_data(rng)
    point, direction = rng.uniform(-1, 1, (2, 4 + data["K"]))
    # Small circuits are all narrow, so half of the interpreted ones are made to take the other method.
    batch_size = circuits.MIN_MEAN_BATCH_SIZE if engine == "native" or seed % 2 else 0
    try:
        model = stanlite.Model.from_string(code, data, engine=engine)
    except stanlite.CompileError as error:
        assert "cannot be inlined here" in error.message or "cannot be bounded" in error.message
        return "refused"
    except stanlite.DataError as error:
        assert "probability 0" in error.message
        program, value = check_source(Source("model", code), OVERLOADS, (), {}), -math.inf
    else:
        program = model._bound.program.marginalization.original
        # Only a statement that reads no integer may drop a constant from the samplers' density.
        propto = not any(isinstance(node, Tilde | Evaluate) for node in walk_tree(model._bound.program.model))
        try:
            with mock.patch.object(circuits, "MIN_MEAN_BATCH_SIZE", batch_size):
                value, gradient = model.log_density_gradient(point, jacobian=False, propto=propto)
        except DomainError:  # correct only if every value of the integers is rejected
            value = -math.inf
    values = {name: np.asarray(x).tolist() for name, x in data.items()}
    values |= constrain_point(point + 1j * STEP * direction)
    expected_value, expected_change = enumerate_target(program, case.integers, values)
    if expected_value == -math.inf:
        assert value == -math.inf
        return "impossible"
    assert math.isclose(value, expected_value, rel_tol=1e-10, abs_tol=1e-10), (value, expected_value)
    derivatives = gradient @ direction, expected_change / STEP
    assert math.isclose(*derivatives, rel_tol=1e-8, abs_tol=1e-9), derivatives
    return "agrees"
