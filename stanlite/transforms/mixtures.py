"""Draws a variable whose row terms define a mixture of densities, truncated or with point masses.

The terms of a row are taken to be `log(sum_k weight_k * density_k(y))`, except at the literals with which
the program compares `y`, where they are the log of a point mass. Weights and censoring are
removed first. To find `weight_k`, the statements run with
the k-th density call of each row replaced by 0 and the others by a log of zero. Every draw is then checked:
the masses must add up to 1, and the mixture must reproduce the row's terms at the value drawn.
"""

from collections.abc import Collection, Sequence

from stanlite.analysis.expressions import find_element, get_variable_name, map_tree, strip_promotions
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.row_terms import (
    Element,
    find_normalizer,
    find_probability_calls,
    is_same_row,
    is_size_call,
    list_vectorized_arguments,
)
from stanlite.analysis.slicing import rewrite_statements
from stanlite.errors import CompileError
from stanlite.frontend.syntax import (
    Block,
    Call,
    Expression,
    Literal,
    SizedType,
    Statement,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import INT, REAL
from stanlite.transforms.censoring import (
    find_unmatched_tail,
    remove_weights,
    replace_censored_term,
    replace_outcome_cdfs,
)
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import MAX_REJECTIONS, FactorWriter
from stanlite.transforms.simulation import RowState, check_local_dependence
from stanlite.transforms.templates import TemplateCompiler
from stanlite.transforms.updates import slice_updates

MASS_MESSAGE = "the terms of a row are not a normalised distribution"
"""The message with which a derived program rejects a draw that fails its check."""

HINT = "write a truncation as T[lower, upper], or draw the outcome in generated quantities"

_COMPARISON_HINT = (
    "for censoring, select the censored rows by an indicator in the data, as in 'if (is_censored[n])'; "
    "for a point mass, compare with a literal by '=='"
)
_TOLERANCE = 1e-6
_LOG_ZERO = -1e10  # finite, since `log_mix` rejects an infinite element of a container
_REGULAR_VALUES = {"==": 0, "!=": 1, ">": 1, "<=": 0}  # of `y operator literal`, away from a point mass
_MIRRORED_OPERATORS = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_BOUND, _WEIGH, _DRAW, _VERIFY = range(1, 5)  # the stages, each of which runs over the components
_ARRAYS = dict.fromkeys(("count", "chosen"), "int") | dict.fromkeys(
    ("total", "regular", "mass", "sum", "density", "mixture", "minimum", "maximum"), "real"
)


def _find_bounds(normalizer: Call) -> tuple[Expression | None, Expression | None]:
    """Return the exclusive lower and the upper bound of the region whose log probability is `normalizer`."""
    points = [call.arguments[0] for call in find_probability_calls(normalizer) if not call.kind.is_density]
    if len(points) == 1:
        is_upper = normalizer.kind.suffix == "_lcdf"
        return (None, points[0]) if is_upper else (points[0], None)
    return (points[1], points[0]) if len(points) == 2 else (None, None)


class MixtureWriter:
    """Writes the statements that draw the variable of `factors`, whose type is `declared`."""

    def __init__(
        self, compiler: TemplateCompiler, graph: FactorGraph, factors: Sequence[Factor], declared: SizedType
    ) -> None:
        factors = remove_weights(graph, factors)
        self.compiler, self.graph, self.factors, self.declared = compiler, graph, factors, declared
        self.name = factors[0].variable
        self.span = next(factor.span for factor in factors if factor.kind is FactorKind.ROW_TERM)
        self.state = RowState(compiler, factors[0], declared, _ARRAYS)
        self.state.span = self.span
        self.counters: dict[str, Expression] = {
            name: self.state.create_variable(name, INT) for name in ("stage", "component", "component_count")
        }
        self.elements: list[Element] = []  # that the terms describe
        self.point_masses: list[int | float | complex] = []
        self.has_explicit_bounds, self.is_truncated = False, any(map(find_normalizer, factors))
        self._has_interval = False  # whether a comparison selects values below its point mass too
        self._call_count = 0

    def _create_error(self, cause: str) -> CompileError:
        return make_derivation_error(f"'{self.name}' cannot be drawn, since {cause}", self.span, HINT)

    def _find_outcome(self, node: Expression) -> Element | None:
        element = None if node.type.is_composite else find_element(node)
        return element if element and get_variable_name(element) == self.name else None

    def write_draws(self, outcomes: Collection[str]) -> Statement:
        """Return the block that fills in the result. It may not depend on any other of the `outcomes`."""
        if cdf := find_unmatched_tail(self.graph, self.factors):
            reason = f"'{self.name}' cannot be drawn, since this {cdf.name} is not the cdf of its density"
            hint = "give the cdf the distribution and the arguments of the uncensored rows"
            raise make_derivation_error(reason, cdf.span, hint)
        state, counters = self.state, self.counters
        terms = slice_updates(
            self.graph.program, self.factors, lambda x: expand_events(self.compiler, x, self._write_term)
        )
        terms = list(replace_outcome_cdfs(self.compiler, tuple(terms), self.name))
        check_local_dependence(self.graph, tuple(terms), outcomes)
        regular = map_tree(tuple(terms), self._replace_comparison)
        self._check_terms(regular, outcomes)
        evaluation = state.compile_rows("$total = 0;", {}) + state.read_copy(terms)
        statements = state.declare_variables() + self._write_initialization()
        for number, value in enumerate(self.point_masses, 1):
            statements += state.compile_rows(f"$value = {value};", {}) + evaluation
            statements += state.compile_rows(self._write_choice("exp($total)", str(-number)), {})
        stage, component, count = (getattr(variable, "name", "") for variable in counters.values())
        update = f"""$component_count = max($component_count, $count);
            if ($count >= $component) {{
                if ($stage == {_WEIGH}) {{ {self._write_choice("exp($total) * $mass", "$component")} }}
                if ($stage == {_VERIFY} && $chosen > 0) $mixture = log_sum_exp($mixture, $total + $density);
            }}"""
        statements += self.compiler.compile_statements(
            f"""int {count} = 1;
            for ({stage} in {_BOUND if self.has_explicit_bounds else _WEIGH}:{_VERIFY}) {{
                int {component} = 1;
                while ({component} <= {count}) {{ print("body"); {component} += 1; }}
            }}""",
            self.span,
            {},
            body=[
                *state.compile_rows("$total = 0; $count = 0;", {}),
                *state.read_copy(rewrite_statements(regular, self._instrument_statement)),
                *state.compile_rows(update, counters),
            ],
        )
        statements += state.compile_rows("$regular = $total;", {})
        for number, value in enumerate(self.point_masses, 1):
            statements += state.compile_rows(f"if ($chosen == {-number}) $value = {value};", {})
        # A row without a density and with a total of 0 is a point mass, if its terms exclude other values.
        has_other_values = "1" if self._has_interval else f"!(exp($regular) <= {_TOLERANCE})"
        check = f"""if ($count > 0 || $total != 0 || $regular != 0) {{
            if (is_nan($sum) || is_inf($sum)) reject("the probabilities of a row add up to ", $sum);
            if (abs($sum - 1) > {_TOLERANCE} || ($count == 0 && $total == 0 && {has_other_values})
                || ($chosen > 0 && abs($total - $mixture) > {_TOLERANCE} * (1 + abs($total))))
                reject("{MASS_MESSAGE}");
            $result = $value;
        }}"""
        return Block(self.span, (*statements, *evaluation, *state.compile_rows(check, {})))

    @staticmethod
    def _write_choice(probability: str, choice: str) -> str:
        """Return one step of weighted reservoir sampling."""
        return f"""real $probability = {probability}; $sum += $probability;
            if ($probability > 0 && uniform_rng(0, 1) * $sum <= $probability) $chosen = {choice};"""

    def _write_initialization(self) -> list[Statement]:
        """Without a cdf that shows the bounds of a truncation, they are those of the declaration."""
        texts = {"minimum": "negative_infinity()", "maximum": "positive_infinity()"}
        bounds: dict[str, Expression] = {}
        if self.is_truncated and not self.has_explicit_bounds:
            declared = zip(texts, (self.declared.lower, self.declared.upper))
            bounds = {f"declared_{name}": node for name, node in declared if node and not node.type.rank}
            texts |= {name.removeprefix("declared_"): name for name in bounds}
            if self.declared.type.is_discrete and not self.point_masses:
                texts["minimum"] = f"fmax(1, {texts['minimum']})"
        text = "".join(f"${name} = {value};" for name, value in texts.items())
        return self.state.compile_rows(
            f"{text} $sum = 0; $chosen = 0; $mixture = negative_infinity();", bounds
        )

    def _write_term(self, factor: Factor) -> list[Statement]:
        """Return statements that add the term of one row to its total, and record any bounds."""
        factor = replace_censored_term(self.compiler, self.graph, factor)
        assert factor.element is not None
        self.elements.append(factor.element)
        lower = upper = None
        text, placeholders = f"$total {'-' if factor.is_negated else '+'}= term;", {"term": factor.term}
        if truncation := factor.truncation:
            writer = FactorWriter(self.compiler, factor, self.declared, self.state.result)
            lower, upper = truncation[:2]
            text += f"$total -= {writer.write_log_mass()};"
            placeholders |= writer.placeholders
        elif normalizer := find_normalizer(factor):
            lower, upper = _find_bounds(normalizer)
        if lower:
            is_exclusive = self.declared.type.is_discrete and not truncation
            text += f"$minimum = lower_bound + {int(is_exclusive)};"
            placeholders["lower_bound"] = lower
        if upper:
            text += "$maximum = upper_bound;"
            placeholders["upper_bound"] = upper
        if lower or upper:
            self.has_explicit_bounds = self.is_truncated = True
        return self.state.compile_row(text, factor.element, placeholders)

    def _match_comparison(self, node: object) -> tuple[str, Expression] | None:
        """Return the operator and the other operand, if `node` compares a row's outcome, put on the left."""
        if not isinstance(node, Call) or node.operator not in _MIRRORED_OPERATORS or self.state.event_axes:
            return None
        for operator, (left, right) in (
            (node.operator, node.arguments),
            (_MIRRORED_OPERATORS[node.operator], node.arguments[::-1]),
        ):
            element = self._find_outcome(left)
            if element and any(is_same_row(element, other) for other in self.elements):
                return operator, strip_promotions(right)
        return None

    def _replace_comparison(self, node: object) -> Expression | None:
        """Record the point mass that the comparison `node` tests for, and return its value elsewhere."""
        operator, operand = self._match_comparison(node) or ("", None)
        if not isinstance(operand, Literal):
            return None
        lower = self.declared.lower and strip_promotions(self.declared.lower)
        value, minimum = operand.value, lower.value if isinstance(lower, Literal) else 0
        if operator in (">=", "<") and self.declared.type.is_discrete and value == minimum + 1:
            operator, value = ">" if operator == ">=" else "<=", minimum
        if operator not in _REGULAR_VALUES:
            return None
        self._has_interval |= operator in (">", "<=") and value != minimum
        if value not in self.point_masses:
            self.point_masses.append(value)
        return Literal(operand.span, _REGULAR_VALUES[operator], INT)

    def _check_terms(self, terms: Sequence[Statement], outcomes: Collection[str]) -> None:
        """The `terms` may read an outcome only as the variate of a density of one event."""
        for node in walk_tree(tuple(terms)):
            if isinstance(node, Call) and self._match_comparison(node):
                reason = (
                    f"'{self.name}' cannot be drawn, since this comparison of its own value selects its terms"
                )
                raise make_derivation_error(reason, node.span, _COMPARISON_HINT)
        calls = find_probability_calls(tuple(terms))
        outcome_calls = [call for call in calls if self._find_outcome(call.arguments[0])]
        self.is_truncated |= any(not call.kind.is_density for call in calls)
        if not all(call.kind.is_density for call in outcome_calls):
            raise self._create_error("its terms have a cdf of it that is not on the log scale")
        if not outcome_calls:
            raise self._create_error("its terms have no density of it")
        for call in outcome_calls:
            variate = call.arguments[0]
            if any(list_vectorized_arguments(call)) or variate.type.rank != len(self.state.event_axes):
                raise self._create_error("several of its elements share one term")
            if self.declared.type.is_discrete and not variate.type.is_discrete:
                raise self._create_error("it is an integer with a continuous distribution")
        if self.is_truncated and self.state.event_axes:
            raise self._create_error("it is multivariate and truncated")
        variates = {id(call.arguments[0]) for call in outcome_calls}
        masked = map_tree(
            tuple(terms), lambda node: () if id(node) in variates or is_size_call(node) else None
        )
        if used := get_referenced_names(masked).intersection(outcomes):
            raise self._create_error(f"its distribution depends on the observed '{min(used)}' itself")

    def _instrument_statement(self, statement: Statement) -> list[Statement]:
        """Return `statement` with an indicator for each density of the outcome, after that density's work."""
        prologue: list[Statement] = []

        def replace_density(node: object) -> Expression | None:
            if not isinstance(node, Call) or not node.kind.is_density:
                return None
            if not (element := self._find_outcome(node.arguments[0])):
                return None
            self._call_count += 1
            indicator = self.state.create_variable(f"indicator{self._call_count}", REAL)
            prologue.extend(self._write_component(node, element, indicator.name))
            return indicator

        replaced = map_tree(statement, replace_density)
        return [*prologue, replaced]

    def _write_component(self, call: Call, element: Element, indicator: str) -> list[Statement]:
        factor = self.factors[0]._replace(kind=FactorKind.DENSITY, term=call, element=element)
        factor = factor._replace(statement=Block(call.span, ()))  # its truncation is in the row's bounds
        writer = FactorWriter(self.compiler, factor, self.declared, self.state.result)
        tests = [f"$value == {value}" for value in self.point_masses]
        tests += ["$value < $minimum", "$value > $maximum"] if self.is_truncated else []
        draw = f"$value = {writer.write_draw()};"
        if tests:
            draw = f"""int $trials = 1; {draw} while ({" || ".join(tests)}) {{
                if ($trials == {MAX_REJECTIONS})
                    reject("none of ", $trials, " draws fell inside the truncation");
                {draw} $trials += 1; }}"""
        text = f"""$count += 1; real {indicator} = $count == $component ? 0 : {_LOG_ZERO};
            if ($count == $component) {{
                if ($stage == {_WEIGH}) {{ {self._write_mass(writer, call.kind.suffix)} }}
                if ($stage == {_DRAW} && $chosen == $component) {{ {draw} }}
                if ($stage == {_VERIFY} && $chosen > 0)
                    $density = {writer.write_probability(call.kind.suffix, "$value")};
            }}"""
        try:
            return self.state.compile_row(text, element, writer.placeholders | self.counters)
        except CompileError:
            raise self._create_error(f"{call.distribution} lacks a cdf to normalise its truncation") from None

    def _write_mass(self, writer: FactorWriter, suffix: str) -> str:
        """Return statements for a component's mass inside the bounds, without the point masses."""

        def write_value(suffix: str, point: object) -> str:
            return f"exp({writer.write_probability(suffix, str(point))})"

        text = "$mass = 1;"
        if self.is_truncated and self.declared.type.is_discrete:
            text += f"""int $first = is_inf($minimum) ? 0 : to_int($minimum);
                if (is_inf($maximum)) {{ for ($k in 0:$first - 1) $mass -= {write_value(suffix, "$k")}; }}
                else {{ $mass = 0;
                    for ($k in $first:to_int($maximum)) $mass += {write_value(suffix, "$k")}; }}"""
        elif self.is_truncated:
            text += f"""if (!is_inf($minimum)) $mass = {write_value("_lccdf", "$minimum")};
                if (!is_inf($maximum)) $mass = {write_value("_lcdf", "$maximum")}
                    - (is_inf($minimum) ? 0 : {write_value("_lcdf", "$minimum")});"""
        for value in self.point_masses if self.declared.type.is_discrete else ():
            text += f"if ({value} >= $minimum && {value} <= $maximum) $mass -= {write_value(suffix, value)};"
        return text
