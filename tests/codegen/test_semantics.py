"""What Stan's statements and expressions mean, on both engines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from stanlite import CompileError, DomainError, FatalError, Model
from stanlite.backends.engine import ENGINES

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def run_generated_quantities(statements, engine, functions="", data="", values=None):
    code = f"functions {{ {functions} }} data {{ {data} }} generated quantities {{ {statements} }}"
    return Model.from_string(code, values, engine=engine).constrain([], generated=True, seed=1)


def assert_values(values, **expected):
    for name, value in expected.items():
        assert np.shape(values[name]) == np.shape(value), name
        assert_allclose(values[name], value, err_msg=name)


def test_slices_and_multi_indexes_read_and_assign(engine):
    a = np.arange(24.0).reshape(2, 3, 4)
    values = run_generated_quantities(
        """array[2] matrix[2, 2] both = a[{2, 1}, 2:, k];
           array[2] vector[3] columns = a[:, :, 4];
           row_vector[0] nothing = a[1, 1, 5:];
           array[2] matrix[3, 4] b = a;
           b[2, {3, 1}, k] = [[-1, -2], [-3, -4]];
           b[{1}, :2, 2] = {[-5, -6]'};
           b[1][3][2:3] = b[1][3][1:2];""",
        engine,
        data="array[2] matrix[3, 4] a; array[2] int k;",
        values={"a": a, "k": [4, 2]},
    )
    b = a.copy()
    b[1][np.ix_([2, 0], [3, 1])] = [[-1, -2], [-3, -4]]
    b[0, :2, 1], b[0, 2, 1:3] = [-5, -6], a[0, 2, :2]
    assert_values(values, both=a[::-1, 1:][..., [3, 1]], columns=a[..., 3], nothing=np.empty(0), b=b)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("real x = v[n + 1];", "index 3 is out of range for 'v'"),
        ("real x = v[n - 2];", "index 0 is out of range for 'v'"),
        ("vector[2] x = v[n:n + 1];", "index 3 is out of range for 'v'"),
        ("vector[2] x = v[{1, -n}];", "index -2 is out of range for 'v'"),
        ("vector[2] x; x[{1, n + 1}] = v;", "index 3 is out of range for 'x'"),
        ("vector[3] x; x[{1, 2, 3}] = v;", "'x' has size 3, but 'v' has size 2"),
        ("{ vector[n - 3] x; }", "size of 'x' is -1"),
        ('fatal_error("v = ", v, n);', r"v = \[1.5,2\]2"),
    ],
)
def test_fatal_error_reports_line(statement, message, engine):
    with pytest.raises(FatalError, match=message) as caught:
        run_generated_quantities(
            f"\n\n{statement}", engine, data="int n; vector[2] v;", values={"n": 2, "v": [1.5, 2]}
        )
    assert caught.value.span.line == 3


def test_tuples_have_value_semantics(engine):
    values = run_generated_quantities(
        """tuple(int, tuple(real, vector[2])) t = (1, (2, [3, 4]'));
           tuple(int, tuple(real, vector[2])) before = t;
           for (i in 1:3) { t.1 += i; t.2.1 *= 2; t.2.2[1] += 1; t.2.2 = t.2.2[{2, 1}]; }
           array[3] tuple(real, array[2] int) pairs = {(1, {2, 3}), (4, {5, 6}), (7, {8, 9})};
           pairs[{1, 2}] = pairs[{2, 1}];
           pairs[3].2[1] = 0;
           real sums = 0;
           for (pair in pairs) sums += pair.1 * pair.2[1];
           vector[2] a = [1, 2]'; vector[2] b = [3, 4]';
           (a, b) = swap((a, b));""",
        engine,
        "tuple(vector, vector) swap(tuple(vector, vector) p) { return (p.2, p.1); }",
    )
    assert_values(values, sums=22, a=[3, 4], b=[1, 2])
    assert_values(values, **{"t.1": 7, "t.2.1": 16, "t.2.2": [5, 5], "before.2.2": [3, 4]})
    assert_values(values, **{"pairs.1": [4, 1, 7], "pairs.2": [[5, 6], [2, 3], [0, 9]]})


def test_complex_arithmetic_matches_numpy(engine):
    z, m = 3 - 4j, np.array([[1 + 2j, 3], [-1j, 2 - 1j]])
    values = run_generated_quantities(
        """complex w = -(z * 2i + 1) / (z - 1.5i);
           complex huge = to_complex(1e300, 1e300) / to_complex(2e300, 2e300);
           complex_matrix[2, 2] product = m * m' + [[1, 2], [3, 4]] .* m / z;
           complex_vector[2] v = [1, z]';
           v[1] += m[2, 1];
           v = v[{2, 1}];
           complex dot = v' * v;
           complex total = 0;
           for (element in m) total += element;
           array[2] int same = {z == z, z != 3};""",
        engine,
        data="complex z; complex_matrix[2, 2] m;",
        values={"z": z, "m": m},
    )
    assert_values(values, w=-(z * 2j + 1) / (z - 1.5j), huge=0.5, product=m @ m.T + [[1, 2], [3, 4]] * m / z)
    assert_values(values, v=[z, 1 - 1j], dot=z * z - 2j, total=m.sum(), same=[1, 1])


def test_overloads_recursion_and_void_functions(engine, capfd):
    values = run_generated_quantities(
        """array[2] real twices = {twice(2), twice(2.0)};
           vector[3] counted = count_down(3);
           real folded = fold((0.5, 3)).1;
           say(2);""",
        engine,
        """int twice(int n) { return 2 * n; }
           real twice(real x) { return -2 * x; }
           vector count_down(int n) { return n == 1 ? [1]' : append_row(n, count_down(n - 1)); }
           tuple(real, int) fold(tuple(real, int) t) { return t.2 == 0 ? t : fold((2 * t.1, t.2 - 1)); }
           void say(int n) { if (n == 0) return; print(n); say(n - 1); }""",
    )
    assert_values(values, twices=[4, -4], counted=[3, 2, 1], folded=4)
    assert capfd.readouterr().out == "2\n1\n"


def test_unbounded_recursion_raises_fatal_error(engine):
    with pytest.raises(FatalError, match="recursion"):
        run_generated_quantities(
            "int n = f(1);", engine, "int f(int n) { return n == 0 ? 0 : 1 + f(n + 1); }"
        )


def test_missing_return_raises_fatal_error(engine):
    with pytest.raises(FatalError, match="'f' ended without"):
        run_generated_quantities("int n = f(0);", engine, "int f(int n) { for (i in 1:n) return i; }")


def test_loop_bounds_and_scopes_follow_stan(engine):
    values = run_generated_quantities(
        """int bound = 2; int iterations = 0;
           for (i in 1:bound) { iterations += 1; if (bound == 4) continue; bound += 1; }
           array[2] vector[1] a = {[1]', [2]'}; real seen = 0;
           for (v in a) { a[1] = [5]'; a[2] = [7]'; seen = 10 * seen + v[1]; }
           real sizes = 0;
           { vector[1] scratch = [1]'; sizes += scratch[1]; }
           for (i in 1:3) { vector[i] scratch = rep_vector(1, i); sizes += sum(scratch); }
           profile("p") { int scratch = 4; sizes += scratch; }
           real unset = unset;""",
        engine,
    )
    assert_values(values, iterations=4, seen=17, sizes=11, unset=np.nan)


def test_loop_bound_is_reevaluated_when_it_measures_a_changing_slice(engine):
    values = run_generated_quantities(
        """vector[5] v = rep_vector(0, 5); int n = 2; int sliced = 0; int repeated = 0;
           for (i in 1:size(v[1:n])) { sliced += 1; n = 4; }
           for (i in 1:rows(rep_vector(0, n))) { repeated += 1; n = 1; }""",
        engine,
    )
    assert_values(values, sliced=4, repeated=1)


def test_compound_assignment_evaluates_random_index_once(engine):
    code = """array[3] int counts = {0, 1000, 2000};
              for (i in 1:50) counts[categorical_rng([0.25, 0.25, 0.5]')] += 1;"""
    assert (run_generated_quantities(code, engine)["counts"] - [0, 1000, 2000]).sum() == 50


def test_print_formats_every_type(engine, capfd):
    run_generated_quantities(
        r"""print("{x} \ 'é' %d ", 1, " ", 2.5, [[1, 2], [3, 4]], 1 - 2i, {(1, [2]), (3, [4])}, 1 > 0);""",
        engine,
    )
    assert capfd.readouterr().out == "{x} \\ 'é' %d 1 2.5[[1,2],[3,4]](1,-2)[(1,[2]),(3,[4])]1\n"


def test_variables_may_use_names_of_generated_code(engine):
    names = ["stan", "unconstrained", "read_variable", "rng", "range", "get_indexed", "declare_variable"]
    names += ["varies", "row", "results", "lambda", "lambda_", "compute_outputs", "DATA", "NAN"]
    names += ["subexpression", "index", "args"]
    code = "".join(f"vector[1] {name} = [{n}]'[{{1}}];" for n, name in enumerate(names))
    values = run_generated_quantities(
        code + "for (i in range) range[1] = with_names(i);",
        engine,
        "real with_names(real with_names) { return with_names; }",
    )
    assert [values[name][0] for name in names] == list(range(len(names)))


def test_literals_follow_ieee(engine):
    values = run_generated_quantities(
        "array[4] real x = {1.0 / 0.0, -1 / 0.0, inv(step(-1)), 1 / step(-1)};", engine
    )
    assert_array_equal(values["x"], [np.inf, -np.inf, np.inf, np.inf])


def test_long_and_deep_expressions_are_split_correctly(engine):
    chain, nest = " + ".join(["n"] * 2000), "(1 + " * 140 + "v[n]" + ")" * 140
    values = run_generated_quantities(
        f"""int chain = {chain};
            real skipped = n > 1 ? {nest} : 0;
            int k = 0;
            while ({" + ".join(["k"] * 100)} < 300 && {" && ".join(["n"] * 100)}) k += 1;""",
        engine,
        data="int n; vector[0] v;",
        values={"n": 1},
    )
    assert_values(values, chain=2000, skipped=0, k=3)


def test_excessive_loop_nesting_is_rejected(engine):
    loops = "".join(f"for (i{n} in 1:1) " for n in range(60))
    with pytest.raises(CompileError, match="nested too deeply"):
        run_generated_quantities(f"int n = 0; {loops} n += 1;", engine)


def test_dropped_constants_depend_on_call_site_data_levels(engine):
    code = """functions {
          real inner_lpdf(real y, real mu, real sigma) { return normal_lupdf(y | mu, sigma); }
          real outer_lpdf(real y, real mu, real sigma) { return inner_lupdf(y | mu, sigma); }
          void prior_lp(real y, real sigma) { y ~ normal(0, sigma); }
        }
        parameters { real y; }
        model { %s; }"""
    for statement, expected in [
        ("y ~ outer(0, 2)", -9 / 8),
        ("1 ~ outer(0, y)", -1 / 18 - np.log(3)),
        ("1 ~ outer(0, 2)", 0),
        ("target += outer_lpdf(y | 0, 2)", stats.norm.logpdf(3, 0, 2)),
        ("prior_lp(y, 2)", -9 / 8),
    ]:
        assert Model.from_string(code % statement, engine=engine).log_density([3]) == pytest.approx(expected)


def test_jacobian_and_target_increments_accumulate(engine):
    model = Model.from_string(
        """functions { real square_jacobian(real x) { jacobian += log(2 * x); return x ^ 2; } }
           parameters { real x; }
           transformed parameters { real y = square_jacobian(x); jacobian += [x, 1]; }
           model { target += {1, 2}; target += -y; target += target(); }""",
        engine=engine,
    )
    log_density, gradient = model.log_density_gradient([3])
    assert log_density == pytest.approx(2 * (np.log(6) + 4 + 3 - 9))
    assert_allclose(gradient, [2 * (1 / 3 + 1 - 6)])
    assert model.log_density([3], jacobian=False) == 2 * (3 - 9)


@pytest.mark.parametrize(
    ("bounds", "mass"),
    [
        ("2, 4", stats.poisson.pmf([2, 3, 4], 3).sum()),
        ("2,", stats.poisson.sf(1, 3)),
        (", 4", stats.poisson.cdf(4, 3)),
    ],
)
def test_discrete_truncation_includes_its_bounds(bounds, mass, engine):
    code = (
        f"data {{ array[2] int k; }} parameters {{ real rate; }} model {{ k ~ poisson(rate) T[{bounds}]; }}"
    )
    model = Model.from_string(code, {"k": [2, 4]}, engine=engine)
    assert model.log_density([3]) == pytest.approx(6 * np.log(3) - 2 * 3 - 2 * np.log(mass))
    assert model.with_data({"k": [1, 5]}).log_density([3]) == -np.inf


def test_reject_in_function_reports_its_line(engine):
    code = """functions { real f(real x) {
          if (x > 0) return x;
          reject("x = ", x);
        } }
        parameters { real x; } model { target += f(x); }"""
    model = Model.from_string(code, engine=engine)
    with pytest.raises(DomainError, match="x = -2") as caught:
        model.log_density([-2])
    assert caught.value.span.line == 3
    assert model.log_density([2]) == 2


def test_shared_decomposition_is_invalidated_by_assignment(engine):
    values = run_generated_quantities(
        """matrix[2, 2] a = [[2, 1], [1, 2]];
           vector[2] before = eigenvalues_sym(a);
           a = eigenvectors_sym(a);
           a = crossprod(3 * a);
           vector[2] after = eigenvalues_sym(a);""",
        engine,
    )
    assert_values(values, before=[1, 3], after=[9, 9])


def test_infinite_derivative_at_constant_does_not_propagate(engine):
    text = "parameters { real r; } model { target += sum(acos(cholesky_decompose([[1, r], [r, 1]]))); }"
    # acos(r) + acos(sqrt(1 - r^2)) is constant.
    gradient = Model.from_string(text, engine=engine).log_density_gradient(np.array([0.3]))[1]
    assert gradient == pytest.approx([0], abs=1e-12)


@pytest.mark.parametrize(
    "loop",
    [
        "for (k in ks) { if (k > 2) break; target += k * a; }",
        "for (n in 1:3) { int k = ks[n]; if (k > 2) break; target += k * a; }",
        "{ int n = 1; while (1) { int k = ks[n]; if (k > 2) break; target += k * a; n += 1; } }",
    ],
)
def test_loop_with_break_runs_once_when_names_are_reused(engine, loop):
    text = f"""data {{ array[3] int ks; }} parameters {{ real a; }}
    model {{ {loop} for (k in ks) target += 10 * k * a; }}"""
    model = Model.from_string(text, {"ks": [1, 2, 3]}, engine=engine)
    assert model.log_density_gradient(np.ones(1)) == (63, [63])


@pytest.mark.parametrize(
    "mean",
    [
        "a * x + 0.3",
        "a * x + c",
        "c + a * x + b",
        "(a + c) * x - 2",
        "c * (a * x + 1)",
        "x - b + c",
        "(x + c) * a",
    ],
)
def test_regression_log_density_includes_constants(engine, mean):
    text = f"""data {{ vector[300] x; vector[300] y; real c; }} parameters {{ real a; real b; }}
    model {{ target += normal_lpdf(y | {mean}, 2); }}"""
    x, y = np.random.default_rng(1).normal(size=(2, 300))
    residuals = (y - eval(mean, {"x": x, "a": 0.5, "b": -1.0, "c": 1.7})) / 2
    expected = -0.5 * residuals @ residuals - 300 * np.log(2 * np.sqrt(2 * np.pi))
    model = Model.from_string(text, {"x": x, "y": y, "c": 1.7}, engine=engine)
    assert model.log_density(np.array([0.5, -1.0])) == pytest.approx(expected)


def test_gradient_with_scale_inverted_inside_branch(engine):
    text = """data { vector[200] x; vector[200] w; } parameters { real a; }
    model { for (n in 1:200) w[n] ~ lognormal(a + x[n], w[n]); }"""
    x, w = np.random.default_rng(1).uniform(1, 2, (2, 200))
    gradient = Model.from_string(text, {"x": x, "w": w}, engine=engine).log_density_gradient(np.zeros(1))[1]
    assert gradient == pytest.approx([((np.log(w) - x) / w**2).sum()])
