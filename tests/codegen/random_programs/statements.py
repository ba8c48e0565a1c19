"""Draws random statements, functions and programs."""

import re

from codegen.random_programs.declarations import SHARED_PARAMETERS
from codegen.random_programs.expressions import ExpressionGenerator
from codegen.random_programs.fragments import Fragment, make_fragment, make_statement


class ProgramGenerator(ExpressionGenerator):
    def draw_likelihood(self, row=""):
        mu = self.draw_predictor(row)
        return self.choose_option(
            lambda: make_statement(f"y{row} ~ normal(@, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"y{row} ~ normal(@, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"target += normal_lpdf(y{row} | @, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"y{row} ~ student_t(4, @, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"hit{row} ~ bernoulli_logit(@);", mu),
            lambda: make_statement(f"count{row} ~ poisson_log(0.1 * (@));", mu),
            lambda: make_statement(f"target += -square(y{row} - (@));", mu),
            *[lambda: self.draw_quadratic_term(mu, row)] * 2,
        )

    def draw_quadratic_term(self, mu, row):
        """Draw a term that is the square of a linear form, or one that only resembles such a square."""
        times, over = ("*", "/") if row else (".*", "./")
        weights = ("2", "sigma", "a", f"x{row}", f"tau[N_J{row}]", f"w[N_J{row}]", f"square(x{row})")
        weight, other = self.choose_option(*weights), self.choose_option(f"x{row}", f"y{row}", f"w[N_J{row}]")
        return self.choose_option(
            lambda: make_statement(f"target += square(y{row} - (@)) {times} {weight};", mu),
            lambda: make_statement(f"target += square({other}) {times} {weight};"),
            lambda: make_statement(f"target += -square(({other} - (@)) {times} {weight});", mu),
            lambda: make_statement(f"target += -square({other} - (@)) {over} (1 + square({weight}));", mu),
            lambda: make_statement(f"target += -(y{row} - (@)) {times} ({other} - (@));", mu, mu),
            lambda: make_statement(f"target += square(@) - square({other} - a) + {other} * a;", mu),
            lambda: make_statement(f"y{row} ~ normal({other}, @);", self.draw_scale(row)),
            lambda: make_statement(f"exp(y{row}) ~ lognormal(@, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"@ ~ normal({other}, @);", mu, self.draw_scale(row)),
            lambda: make_statement(f"y{row} - (@) ~ std_normal();", mu),
            row and (lambda: make_statement(f"target += {weight} * normal_lpdf(y{row} | @, sigma);", mu)),
            not row and (lambda: make_statement("target += -dot_self(y - (@)) / square(sigma);", mu)),
            not row and (lambda: make_statement("y ~ normal_id_glm(X, @, b, @);", mu, self.draw_scale(row))),
        )

    def draw_increment(self):
        size = self.draw_size()
        return self.choose_option(
            lambda: make_statement("target += @;", self.draw_real()),
            lambda: make_statement(
                "@ ~ normal(@, @);", self.draw_vector(size, 1), self.draw_real(1), self.draw_scale()
            ),
            lambda: make_statement("@ ~ bell(@);", self.draw_real(1), self.draw_real(1)),
            lambda: make_statement("target += shrunk_lp(@) * sin(1e-6 * target());", self.draw_real(1)),
            lambda: self.draw_likelihood(f"[{self.draw_index('N')}]"),
            not self.loops and self.draw_likelihood,
            not self.loops and self.draw_idiom,
            not self.loops
            and (lambda: self.draw_loop("N", lambda n: self.draw_likelihood(f"[{n}]"), plain=True)),
        )

    def draw_idiom(self):
        """Draw a commonly written kind of loop over the rows."""
        scratch, k = self.allocate_name("s"), self.allocate_name("k")

        def draw_mixture(n):
            mu, length = (
                self.draw_predictor(f"[{n}]"),
                self.choose_option("K", "2", f"count[{n}] + 1", f"N_K[{n}]"),
            )
            return make_statement(
                f"vector[{length}] {scratch};\n"
                f"for ({k} in 1:{length}) {scratch}[{k}] = normal_lpdf(y[{n}] | @ + 0.3 * {k}, @);\n"
                f"target += {self.choose_option('log_sum_exp', 'sum', 'max')}({scratch});",
                mu,
                self.draw_scale(f"[{n}]"),
            )

        def draw_row_loop(template):
            def draw_body(n):
                return make_statement(template.replace("#", n), self.draw_predictor(f"[{n}]"))

            return self.draw_loop("N", draw_body, plain=self.random.random() < 0.7)

        before, inside, after = self.choose_option(
            ("real S = 0;", "S += normal_lpdf(y[#] | @, sigma);", "target += 0.5 * S;"),
            ("real S = 0;", "S += square(y[#] - (@));", "target += -log1p(S);"),
            ("real S = 0;", "S = 0.5 * S + @; y[#] ~ normal(S, sigma);", "target += S;"),
            ("real S = 0;", "if (hit[#]) S = @;", "target += sin(S);"),
            ("int S = 0;", "if (hit[#]) { S += 1; y[S] ~ normal(@, sigma); }", "target += S * a;"),
            ("vector[N] S = x;", "S[#] += @;", "y ~ normal(S, sigma);"),
            ("vector[N] S = x;", "S[#] += @;", "hit ~ bernoulli_logit(S); target += sin(S[N]);"),
            ("vector[N] S = x;", "S[N_N[#]] = @;", "y ~ normal(S, tau[N_J]);"),
            ("vector[J] S = w;", "S[N_J[#]] += @;", "c ~ normal(S / N, 1);"),
            ("vector[2] S;", "S[1] = @; S[2] = a * y[#]; target += log_sum_exp(S);", ""),
            (
                "array[N] vector[K] S = rep_array(u, N);",
                "S[#, N_K[#]] = @;",
                "for (e in S) e ~ normal(b, 2);",
            ),
            ("", "target += count[#] * normal_lpdf(y[#] | @, sigma);", ""),
            ("", "y[#] ~ normal(@, sigma) T[-9, ];", ""),
        )
        before, inside, after = (re.sub(r"\bS\b", scratch, part) for part in (before, inside, after))
        if self.random.random() < 0.25:
            return self.draw_loop("N", draw_mixture)
        return make_statement(f"{{ {before}\n@{after} }}", draw_row_loop(inside))

    def draw_assignment(self):
        size = self.draw_size()
        number, vector, matrix = (
            self.draw_writable_variable("real"),
            self.draw_writable_variable(f"vector {size}"),
            self.draw_writable_variable("matrix J"),
        )
        # Inside a loop, the stored value is bounded, so that it cannot grow with the iteration count.
        sign = self.choose_option("=", "=", "+=", "-=")
        new = "0.5 * sin(0.5 * @)" if self.loops and sign == "=" else "0.01 * tanh(@)" if self.loops else "@"
        options = [
            number and (lambda: make_statement(f"{number} {sign} {new};", self.draw_real())),
            number and (lambda: make_statement(f"{number} = 0.5 * {number} + @;", self.draw_element())),
        ]
        if vector:
            other = self.draw_size()
            options += [
                lambda: make_statement(f"{vector}[@] {sign} {new};", self.draw_index(size), self.draw_real()),
                lambda: make_statement(f"{vector}[@] += @;", self.draw_index(size), self.draw_element()),
                lambda: make_statement(
                    f"{vector}[@] = {vector}[@];", self.draw_index(size), self.draw_index(size)
                ),
                lambda: make_statement(f"{vector} {sign} {new};", self.draw_vector(size)),
                lambda: make_statement(f"{vector}[{other}_{size}] {sign} {new};", self.draw_vector(other, 1)),
                lambda: make_statement(
                    self.choose_option(
                        "V[2:] = V[:S - 1];", "V[:S - 1] = V[2:];", "V = V[S_S];", "V[S_S] = V;"
                    )
                    .replace("V", vector)
                    .replace("S", size)
                ),
            ]
        if matrix:
            options += [
                lambda: make_statement(
                    f"{matrix}[@, @] {sign} {new};",
                    self.draw_index("J"),
                    self.draw_index("K"),
                    self.draw_real(),
                ),
                lambda: make_statement(
                    f"{matrix}[@] {sign} ({new})';", self.draw_index("J"), self.draw_vector("K", 1)
                ),
                lambda: make_statement(
                    f"{matrix}[:, @] {sign} {new};", self.draw_index("K"), self.draw_vector("J", 1)
                ),
                lambda: make_statement(f"{matrix} {sign} {new};", self.draw_matrix()),
            ]
        return self.choose_option(*options) if any(options) else make_statement("")

    def draw_element(self):
        """A real that no assignment changes."""
        return self.choose_option(
            lambda: make_fragment(
                "real", "a", "(0.1 * x[@] * b[@])", self.draw_index("N"), self.draw_index("K")
            ),
            lambda: make_fragment("real", "a", "(0.1 * c[@])", self.draw_index("J")),
        )

    def draw_declaration(self):
        size, name = self.draw_size(), self.allocate_name("v")
        kind, result = self.choose_option(
            lambda: ("real", make_statement(f"real {name} = @;", self.draw_real())),
            lambda: (f"vector {size}", make_statement(f"vector[{size}] {name} = @;", self.draw_vector(size))),
            lambda: ("matrix J", make_statement(f"matrix[J, K] {name} = @;", self.draw_matrix())),
            len(self.loops) < 2 and (lambda: (f"vector {size}", self.draw_filled_vector(name, size))),
            len(self.loops) < 2 and (lambda: (f"vector {size}", self.draw_filled_vector(name, size))),
            lambda: (
                "pair",
                make_statement(
                    f"tuple(real, vector[{size}]) {name} = centred(@);", self.draw_vector(size, 1)
                ),
            ),
        )
        new = {"real": f"{name}.1", f"vector {size}": f"{name}.2"} if kind == "pair" else {kind: name}
        self.variables = self.variables | {key: [*self.variables[key], new[key]] for key in new}
        self.writable |= set(new.values())
        return result

    def draw_filled_vector(self, name, size):
        def draw_body(i):
            value = (
                self.draw_predictor(f"[{i}]")
                if size == "N" and self.random.random() < 0.6
                else self.draw_real()
            )
            recurrence = f"if ({i} > 1) {name}[{i}] += tanh(@) * {name}[{i} - 1] / 2;"
            then = self.choose_option(
                make_statement(""), make_statement(""), lambda: make_statement(recurrence, self.draw_real(0))
            )
            return make_statement(f"{name}[{i}] = @; @", value, then)

        return make_statement(f"vector[{size}] {name};\n@", self.draw_loop(size, draw_body, plain=True))

    def draw_loop(self, size, draw_body, plain=False):
        name_count, name = self.name_count, self.allocate_name("i")
        self.loops.append((name, size))
        inside = draw_body(name)
        self.loops.pop()
        self.name_count = name_count  # sibling scopes use the same names, as in real programs
        template = f"for ({name} in 1:{size}) {{\n@}}"
        if plain:
            return make_statement(template, inside)
        return self.choose_option(
            make_statement(template, inside),
            make_statement(template, inside),
            make_statement(f"for ({name} in 2:{size}) {{\n@}}", inside),
            make_statement(f"for ({name} in 1:@) {{\n@}}", self.draw_index(size), inside),
            make_statement(f"for ({name} in {'J' if size == 'N' else 'K'}_{size}) {{\n@}}", inside),
            make_statement(
                f"{{ int {name} = 0;\nwhile ({name} < {size} && @) {{ {name} += 1;\n@}} }}",
                self.draw_condition(),
                inside,
            ),
        )

    def draw_switch_loop(self, draw_body):
        """Draw a loop whose trip count, which may be 0, depends on the switches."""
        count, name = self.draw_switch(), self.allocate_name("m")
        self.loops.append((name, None))
        inside = draw_body(name)
        self.loops.pop()
        return make_statement(f"for ({name} in 1:@) {{\n@}}", count, inside)

    def draw_block(self, length, depth):
        """Statements, and then a use of each variable that they declare."""
        outer, name_count, writable = self.variables, self.name_count, set(self.writable)
        body = [self.draw_statement(depth) for _ in range(length)]
        for kind, names in self.variables.items():
            for name in names[len(outer[kind]) :]:
                uses = ["target += sin(V);"]
                if kind == "vector N":
                    uses += ["y ~ normal(V, sigma);"] * 2
                body.append(make_statement(self.choose_option(*uses, "target += V;").replace("V", name)))
        self.variables, self.name_count, self.writable = outer, name_count, writable
        return Fragment("statement", "", tuple(body))

    def draw_jump(self):
        return make_statement(f"if (@) {self.choose_option('break', 'continue')};", self.draw_condition())

    def draw_statement(self, depth):
        def draw_nested_block(*_):
            return self.draw_block(self.random.randint(1, 3), depth - 1)

        if self.should_inject_error("domain"):
            return make_statement('if (@) reject("rejected");', self.draw_condition())
        nested = (
            lambda: self.draw_loop(self.draw_size(), draw_nested_block),
            lambda: self.draw_loop(self.draw_size(), draw_nested_block),
            self.has_switches and (lambda: self.draw_switch_loop(draw_nested_block)),
            lambda: make_statement("if (@) {\n@}", self.draw_condition(), draw_nested_block()),
            lambda: make_statement(
                "if (@) {\n@} else {\n@}", self.draw_condition(), draw_nested_block(), draw_nested_block()
            ),
        )
        return self.choose_option(
            *([self.draw_assignment] * 4 if self.writable else []),
            *[self.draw_declaration] * 2,
            *[self.draw_increment] * 2,
            *(nested if depth > 0 else ()),
            *([self.draw_jump] * 2 if self.loops else []),
        )

    def draw_function(self):
        """Draw a function with a bounded result, which later expressions may call."""
        outer, name, size = self.variables, self.allocate_name("shared"), self.choose_option("K", "J")
        kind = self.choose_option("real", "real", f"vector {size}")

        def draw_result():
            return self.draw_real(1) if kind == "real" else self.draw_vector(size, 1)

        body = [self.draw_declaration() for _ in range(self.random.randint(0, 2))]
        body.append(
            self.choose_option(
                self.draw_assignment, lambda: self.draw_loop(size, lambda _: self.draw_assignment())
            )
        )
        body.append(make_statement("if (@) return tanh(@);", self.draw_condition(), draw_result()))
        template = f"{kind.split()[0]} {name}({SHARED_PARAMETERS}) {{\n@return sin(@);\n}}\n"
        function = make_fragment(
            "function", "", template, Fragment("statement", "", tuple(body)), draw_result()
        )
        self.variables, self.writable = outer, set()
        self.functions.setdefault(kind, []).append(name)
        return function

    def draw_program(self):
        functions = [self.draw_function() for _ in range(self.random.choice([0, 0, 1, 2]))]
        if self.random.random() < 0.3:  # a plain regression, which the compiler rewrites most
            body = self.choose_option(
                self.draw_likelihood,
                self.draw_idiom,
                self.draw_idiom,
                lambda: self.draw_loop("N", lambda n: self.draw_likelihood(f"[{n}]"), plain=True),
                lambda: self.draw_loop(
                    "N",
                    lambda n: make_statement(
                        "if (@) @ else @", self.draw_condition(0), *map(self.draw_likelihood, [f"[{n}]"] * 2)
                    ),
                ),
            )
        else:
            first = [self.draw_declaration() for _ in range(self.random.randint(0, 2))]
            uses = [make_statement(f"target += sin({name});") for name in sorted(self.writable)]
            length, depth = self.random.choice([(1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (3, 1), (4, 2)])
            body = Fragment("statement", "", (*first, self.draw_block(length, depth), *uses))
        parts = [make_fragment("model", "model {}", "model {\n@}\n", body)]
        for function in reversed(functions):  # one that is never called would only be parsed
            if re.search(r"shared\d+\(", str(function))[0] in "".join(map(str, parts)):
                parts.insert(0, function)
        return Fragment("program", "", tuple(parts))


def draw_program(seed):
    """Draw functions and a model block, which `build_source` completes to a program."""
    return ProgramGenerator(seed).draw_program()
