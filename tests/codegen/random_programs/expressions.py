"""Draws random expressions."""

import random

from codegen.random_programs.declarations import SHARED_ARGUMENTS, SIZES
from codegen.random_programs.fragments import make_fragment


class ExpressionGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.error_kind = self.random.choice([None] * 8 + ["domain", "fatal"])
        self.variables = {
            "real": ["a", "sigma"],
            "vector N": ["x", "y"],
            "vector K": ["b", "b", "u"],
            "vector J": ["c", "c", "tau", "w"],
            "matrix J": ["B"],
            "matrix N": ["X"],
        }
        self.writable, self.name_count, self.loops = set(), 0, []
        self.has_switches = self.random.random() < 0.6
        self.functions = {}  # the names of the random functions, by the kind of their result

    def choose_option(self, *options):
        """Return a random one of the truthy `options`, or its result if it is a function."""
        option = self.random.choice([option for option in options if option])
        return option() if callable(option) else option

    def allocate_name(self, stem):
        self.name_count += 1
        return f"{stem}{self.name_count}"

    def draw_variable(self, kind):
        names = self.variables.get(kind)
        return names and self.random.choice(names + names[-2:])

    def draw_writable_variable(self, kind):
        names = [name for name in self.variables.get(kind, ()) if name in self.writable]
        return names and self.random.choice(names)

    def draw_size(self):
        """Draw the name of a size. Inside a loop over the rows it is rarely `N`, to bound the cost."""
        is_in_row_loop = "N" in [size for _, size in self.loops] and self.random.random() < 0.97
        return self.random.choice(SIZES[is_in_row_loop:])

    def should_inject_error(self, kind):
        return self.error_kind == kind and self.random.random() < 0.1

    def draw_index(self, size):
        options = []
        for name, over in self.loops[-2:]:
            options += [f"{over}_{size}[{name}]"] * 2 if over else []
            if over == size:
                options += [name] * 8 + [
                    f"{size} + 1 - {name}",
                    f"max(1, {name} - 1)",
                    f"{name} % {size} + 1",
                ]
        text = self.choose_option(*options, "1", size, "one", f"N_{size}[1]")
        return make_fragment(
            f"index {size}",
            "1",
            text + (self.choose_option(" + 1", " - 1") if self.should_inject_error("fatal") else ""),
        )

    def draw_switch(self, depth=1):
        """Draw an integer from 0 to 3 that depends on the switches, or at times on other data too."""
        counters = [name for name, _ in self.loops[-2:]]
        return make_fragment(
            "switch",
            "1",
            *self.choose_option(
                *[(text,) for text in ("flag", "mode", "mode", "length", "kinds[2]", "kinds[mode + 1]")],
                (self.choose_option("0", "2", "(2 - mode)", "(flag + mode)", "abs(kinds[1] - length)"),),
                *[(f"kinds[min({name}, 3)]",) for name in counters],
                *[(f"kinds[{name} > 2 ? 1 : {name} + flag]",) for name in counters] * 2,
                lambda: ("kinds[hit[@] + 1]", self.draw_index("N")),
                depth and (lambda: ("(@ ? @ : @)", self.draw_condition(0), *map(self.draw_switch, [0, 0]))),
            ),
        )

    def draw_call(self, kind, depth):
        """Draw a call of a random function whose result is of `kind`."""
        arguments = self.draw_real(depth), self.draw_vector("K", depth), self.draw_vector("J", depth)
        mode = self.choose_option("mode", "mode", "flag", "0", "2", "(kinds[3] > 1)")
        return f"{self.choose_option(*self.functions[kind])}(@, @, @, {mode}, {SHARED_ARGUMENTS})", *arguments

    def draw_condition(self, depth=1):
        switch_tests = (
            lambda: ("@", self.draw_switch(depth)),
            lambda: (self.choose_option("@ == 1", "@ == 2", "@ > 1", "@ != 3"), self.draw_switch(depth)),
            lambda: (self.choose_option("@ == @", "@ < @"), self.draw_switch(0), self.draw_switch(0)),
        )
        return make_fragment(
            "condition",
            "one",
            *self.choose_option(
                lambda: ("@ > 0.2345", self.draw_real(depth)),
                lambda: ("@ < -0.1357", self.draw_real(depth)),
                lambda: ("hit[@]", self.draw_index("N")),
                lambda: ("count[@] > 1", self.draw_index("N")),
                lambda: ("@ > 1", self.draw_index(self.draw_size())),
                *(switch_tests if self.has_switches else ()),
                depth
                and (
                    lambda: (
                        self.choose_option("(@ && @)", "(@ || !(@))"),
                        self.draw_condition(0),
                        self.draw_condition(0),
                    )
                ),
            ),
        )

    def draw_real(self, depth=2):
        size, child_depth = self.draw_size(), depth - 1
        simple = (
            lambda: (self.draw_variable("real"),),
            lambda: (self.draw_variable("real"),),
            lambda: (f"{self.draw_variable(f'vector {size}')}[@]", self.draw_index(size)),
            lambda: (f"{self.draw_variable(f'vector {size}')}[@]", self.draw_index(size)),
            lambda: (f"{self.draw_variable('matrix J')}[@, @]", self.draw_index("J"), self.draw_index("K")),
            lambda: (self.choose_option("0.3", "1.5", "(-0.7)"),),
        )
        unary = ("sin(@)", "tanh(@)", "inv_logit(@)", "log1p_exp(@)", "clipped(@)", "abs(@ - 0.0123)", "(-@)")
        compound = (
            lambda: (
                self.choose_option("(@ + @)", "(@ - @)", "(@ * @)", "(@ * @)"),
                self.draw_real(child_depth),
                self.draw_real(child_depth),
            ),
            lambda: (
                self.choose_option("(@ + @)", "(@ / (1 + square(@)))"),
                self.draw_real(child_depth),
                self.draw_real(child_depth),
            ),
            lambda: (
                self.choose_option(*unary, "fmax(@, 0.111)", "nested(@, K)", "exp(sin(@))"),
                self.draw_real(child_depth),
            ),
            lambda: (
                "(@ ? @ : @)",
                self.draw_condition(child_depth),
                self.draw_real(child_depth),
                self.draw_real(child_depth),
            ),
            self.has_switches
            and (lambda: ("dispatched(@, @)", self.draw_real(child_depth), self.draw_switch())),
            *[lambda: self.draw_call("real", child_depth)] * 4 * ("real" in self.functions),
            lambda: ("(X[@] * @)", self.draw_index("N"), self.draw_vector("K", child_depth)),
            lambda: (
                f"(dot_product(@, @) / {size})",
                self.draw_vector(size, child_depth),
                self.draw_vector(size, child_depth),
            ),
            lambda: (
                self.choose_option("mean(@)", "log_sum_exp(@)", "first_above(@, 0.3456)", "centred(@).1"),
                self.draw_vector(size, child_depth),
            ),
            lambda: (
                f"(sum((@)[@:@]) / {size})",
                self.draw_vector(size, child_depth),
                self.draw_index(size),
                self.draw_index(size),
            ),
        )
        return make_fragment(
            "real",
            "a",
            *self.choose_option(*simple[: 2 if depth > 0 else None], *(compound if depth > 0 else ())),
        )

    def draw_vector(self, size, depth=2):
        other, child_depth = self.draw_size(), depth - 1
        simple = (
            lambda: (self.draw_variable(f"vector {size}"),),
            lambda: (self.draw_variable(f"vector {size}"),),
            lambda: (f"{self.draw_variable(f'vector {other}')}[{size}_{other}]",),
            size == "K" and (lambda: (f"{self.draw_variable('matrix J')}[@]'", self.draw_index("J"))),
            size != "K" and (lambda: (f"{self.draw_variable(f'matrix {size}')}[:, @]", self.draw_index("K"))),
        )
        unary = ("sin(@)", "inv_logit(@)", "smoothed(@)", "softmax(@)", "centred(@).2")
        compound = (
            lambda: (
                self.choose_option("(@ + @)", "(@ - @)", "(@ .* @)"),
                *self.draw_vectors(size, child_depth),
            ),
            lambda: (
                self.choose_option("(@ + @)", "(@ * @)"),
                self.draw_real(child_depth),
                self.draw_vector(size, child_depth),
            ),
            lambda: (
                self.choose_option(*unary, f"(cumulative_sum(@) / {size})", "halved(@, one + 1)"),
                self.draw_vector(size, child_depth),
            ),
            *[lambda: self.draw_call(f"vector {size}", child_depth)]
            * 4
            * (f"vector {size}" in self.functions),
            lambda: (f"(@)[{size}_{other}]", self.draw_vector(other, child_depth)),
            lambda: self.choose_option(
                lambda: (f"rep_vector(@, {size})", self.draw_real(child_depth)),
                lambda: ("(@ ? @ : @)", self.draw_condition(0), *self.draw_vectors(size, child_depth)),
                lambda: ("either(@, @, @)", *self.draw_vectors(size, child_depth), self.draw_real(0)),
                lambda: ("append_row((@)[2:], @)", self.draw_vector(size, child_depth), self.draw_real(0)),
            ),
            size == "K"
            and (
                lambda: ("((@)' * @ / J)", self.draw_matrix(child_depth), self.draw_vector("J", child_depth))
            ),
            size == "J"
            and (lambda: ("(@ * @)", self.draw_matrix(child_depth), self.draw_vector("K", child_depth))),
            size == "N" and (lambda: ("(X * @)", self.draw_vector("K", child_depth))),
            size == "N" and (lambda: ("((X .* (@)[N_J]) * u)", self.draw_matrix(child_depth))),
        )
        options = (*simple[: 2 if depth > 0 else None], *(compound if depth > 0 else ()))
        return make_fragment(
            f"vector {size}", {"N": "x", "K": "b", "J": "c"}[size], *self.choose_option(*options)
        )

    def draw_vectors(self, size, depth):
        return self.draw_vector(size, depth), self.draw_vector(size, depth)

    def draw_matrix(self, depth=1):
        """Draw a matrix of `J` rows and `K` columns."""
        compound = (
            lambda: ("(@ * @')", self.draw_vector("J", 0), self.draw_vector("K", 0)),
            lambda: (
                self.choose_option("(@ .* @)", "(@ * (B' * @) / (J * K))"),
                self.draw_matrix(0),
                self.draw_matrix(0),
            ),
            lambda: (
                self.choose_option("(@)[J_J, K_K]", "sin(@)", "diag_pre_multiply(tau, @)"),
                self.draw_matrix(0),
            ),
        )
        return make_fragment(
            "matrix",
            "B",
            *self.choose_option((self.draw_variable("matrix J"),), *(compound if depth > 0 else ())),
        )

    def draw_scale(self, row=None):
        if self.should_inject_error("domain"):
            return make_fragment("scale", "sigma", "@", self.draw_real(1))
        by_row = (
            [f"tau[N_J{row}]", f"(1 + square(x{row}))", f"(sigma * exp(x{row}))"] if row is not None else []
        )
        return make_fragment(
            "scale", "sigma", self.choose_option("sigma", "sigma", "sigma", "1.5", "tau[J]", *by_row)
        )

    def draw_predictor(self, row):
        """A sum that is mostly linear in the parameters, for the row that `row` indexes or for all."""
        times = "*" if row else ".*"
        terms = (
            (f"X{row} * b",),
            (f"c[N_J{row}]",),
            (f"a * x{row}",),
            (f"B[N_J{row}, 1] {times} x{row}",),
            (f"b[N_K{row}]",),
            (f"sigma * c[N_J{row}]",),
            (f"x{row}",),
            lambda: (f"@ * x{row}", self.draw_real(1)),
            lambda: (f"(@)[N_J{row}]", self.draw_vector("J", 1)),
            lambda: ("@", self.draw_real(2) if row else self.draw_vector("N", 1)),
        )
        minimal_text = f"x{row}"
        result = make_fragment(f"term {row}", minimal_text, *self.choose_option(*terms))
        for _ in range(self.random.randrange(4)):
            term = make_fragment(f"term {row}", minimal_text, *self.choose_option(*terms, ("a",)))
            result = make_fragment(
                f"term {row}", minimal_text, self.choose_option("@ + @", "@ + @", "@ - @"), result, term
            )
        return result
