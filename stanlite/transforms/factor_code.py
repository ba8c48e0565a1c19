"""Stan templates for one density factor: its pointwise log density, its replicates and its count."""

from collections.abc import Callable, Collection, Mapping, Sequence

from stanlite.analysis.expressions import is_reshape, strip_promotions
from stanlite.analysis.factor_graph import Factor
from stanlite.analysis.observations import make_derivation_error
from stanlite.frontend.signatures import Argument, Overload, match_pattern
from stanlite.frontend.syntax import Call, Expression, FunctionName, SizedType, Slice, Variable
from stanlite.frontend.types import MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from stanlite.library import OVERLOADS
from stanlite.library.distributions.families import REPLICATE_SUFFIX
from stanlite.transforms.templates import TemplateCompiler, get_derived_name

MAX_REJECTIONS = 1_000_000  # of draws outside a truncation
_CONVERSIONS = {"vector": "to_vector", "row_vector": "to_row_vector", "real": "to_array_1d"}


def get_axis_sizes(declared: SizedType) -> tuple[Expression, ...]:
    return (*declared.dimensions, *declared.sizes)


def format_sized_type(type: Type, sizes: Sequence[str]) -> str:
    """Return the Stan text of `type` with real scalars and one of `sizes` for each axis."""
    outer, inner = (", ".join(part) for part in (sizes[: type.depth], sizes[type.depth :]))
    kind = type.with_scalar("real").kind
    return (f"array[{outer}] " if outer else "") + (f"{kind}[{inner}]" if inner else kind)


def _write_length(name: str, type: Type) -> str:
    return f"rows({name})" if type == MATRIX else f"size({name})"


def _write_sizes(name: str, type: Type) -> list[str]:
    """Return the size of each axis of the variable `name`. `dims` gives a row vector two sizes, 1 first."""
    if type.rank == 1:
        return [f"size({name})"]
    offsets = [int(type.kind == "row_vector" and axis == type.depth) for axis in range(type.rank)]
    return [f"dims({name})[{axis + offset}]" for axis, offset in enumerate(offsets, 1)]


def _get_entry_type(type: Type) -> Type:
    """Return the type that a single index selects from a container of `type`."""
    return type.add_dimensions(-1) if type.depth else ROW_VECTOR if type == MATRIX else REAL


class FactorWriter:
    """Writes the statements that update `result` for `factor`, whose variable has the type `declared`.

    The text refers to expressions by their names in `placeholders`. A vectorised density becomes a function
    that loops over events, so that each argument is evaluated once.
    """

    def __init__(
        self, compiler: TemplateCompiler, factor: Factor, declared: SizedType, result: Variable
    ) -> None:
        assert factor.element is not None
        self.compiler, self.factor, self.declared = compiler, factor, declared
        self.element_type = factor.element.type.with_scalar("real")
        self.inputs: dict[str, Expression] = {}  # the parameters of a function for this factor
        self.lengths: list[str] = []  # of the vectorised inputs
        self.event: list[str] = []  # the density's arguments, for the event `i` if they are vectorised
        for position, (node, is_vectorized) in enumerate(zip(factor.density.arguments, factor.is_vectorized)):
            name = f"argument{position}" if position else "outcome"
            if isinstance(node, FunctionName):
                name = node.name
            else:
                self.inputs[name] = node
            if is_vectorized:
                self.lengths.append(_write_length(name, node.type))
            self.event.append(f"{name}[i]" if is_vectorized else name)
        if factor.truncation:
            bounds = {"lower_bound": factor.truncation.lower, "upper_bound": factor.truncation.upper}
            self.inputs |= {name: bound for name, bound in bounds.items() if bound}
        self.placeholders = {**self.inputs, "result": result, "element": factor.element}

    def write_counts(self) -> str:
        loops, target, _ = self._write_loops(())
        return f"{{ {loops} {target} += 1; }}"

    def write_log_densities(self) -> str:
        return self._write_event_values(self.write_log_density())

    def write_checksums(self) -> str:
        """Return statements that add a checksum of the arguments and the truncation bounds of each event."""
        names = [*self.event[1:], *(name for name in self.inputs if name.endswith("_bound"))]
        ranks = [*self.factor.event_ranks[1:], 0, 0]
        terms = [f"sum(sin({name}))" if rank else f"sin({name})" for name, rank in zip(names, ranks)]
        return self._write_event_values(" + ".join(["0.0", *terms]))

    def write_total(self, write_value: Callable[[list[str]], str], inputs: Mapping[str, Expression]) -> str:
        """Return a statement that adds a value for each event to the scalar `result`.

        `write_value` gets the text of each of the extra `inputs`, which are scalars or shaped as the outcome.
        """
        self.inputs |= inputs
        self.placeholders |= inputs
        value = write_value([f"{name}[i]" if node.type.rank else name for name, node in inputs.items()])
        if self.lengths:
            body = f"real total = 0; for (i in 1:{self.lengths[0]}) total += {value}; return total;"
            value = self._define_function("total", "", REAL, body)
        return f"result += {value};"

    def _write_event_values(self, value: str) -> str:
        """Return statements that add the expression `value` to the entry of `result` for each event."""
        loops, target, positions = self._write_loops(self.factor.event_axes)
        if self.lengths:
            body = f"vector[{self.lengths[0]}] terms; for (i in 1:{self.lengths[0]}) terms[i] = {value};"
            value = self._define_function("log_densities", "", VECTOR, f"{body} return terms;")
        if not positions:
            return f"{target} += sum({value});" if self.lengths else f"{target} += {value};"
        terms = get_derived_name(self.compiler.program, "terms")
        if len(positions) == 1:
            declaration = f"vector[size(outcome)] {terms} = {value};"
        else:
            declaration = (
                f"matrix[rows(element), cols(element)] {terms} = {self._restore_shape(value, VECTOR)};"
            )
        return f"{{ {declaration} {loops} {target} += {terms}[{', '.join(positions)}]; }}"

    def write_replicates(self) -> str:
        value, type = self.write_draw(), self.factor.outcome.type.with_scalar("real")
        if self.lengths or self.factor.truncation:
            target = "draws[i]" if self.lengths else "draws"
            body = f"{target} = {value};"
            if self.factor.truncation:
                body = f"""int count = 1; {body} while ({self._write_outside(target)}) {{
                    if (count == {MAX_REJECTIONS})
                        reject("none of ", count, " draws fell inside the truncation");
                    {body} count += 1; }}"""
            if self.lengths:
                body = f"for (i in 1:{self.lengths[0]}) {{ {body} }}"
            declaration = format_sized_type(type, _write_sizes("outcome", type))
            value = self._define_function(
                "replicates", "_rng", type, f"{declaration} draws; {body} return draws;"
            )
        indexes = [self._write_index(axis, index) for axis, index in enumerate(self.factor.indexes)]
        while indexes[-1:] == [":"]:
            indexes.pop()
        target = f"result[{', '.join(indexes)}]" if indexes else "result"
        return f"{target} = {self._restore_shape(value, type)};"

    def _add_placeholder(self, name: str, value: Expression) -> str:
        self.placeholders[name] = value
        return name

    def _write_index(self, axis: int, index: Expression | Slice) -> str:
        if not isinstance(index, Slice):
            return self._add_placeholder(f"index{axis}", index)
        ends = zip((f"first{axis}", f"last{axis}"), index)
        return ":".join(self._add_placeholder(name, end) if end else "" for name, end in ends)

    def _write_loops(self, summed_axes: Collection[int]) -> tuple[str, str, list[str]]:
        """Return loop headers over the factor's elements, the scalar of `result`, and the positions in it.

        `result` lacks the `summed_axes`. Each occurrence of a repeated index gets its own iteration.
        """
        declarations, loops, indexes, positions = [], [], [], []
        for axis, (index, size) in enumerate(zip(self.factor.indexes, get_axis_sizes(self.declared))):
            if axis in summed_axes:
                continue
            counter, array = (
                get_derived_name(self.compiler.program, f"{x}{axis + 1}") for x in ("i", "indexes")
            )
            if isinstance(index, Slice):
                first, last = self._write_index(axis, Slice(index.lower, index.upper or size)).split(":")
                loops.append(f"for ({counter} in {first or 1}:{last})")
                indexes.append(counter)
                positions.append(f"{counter} - {first} + 1" if first else counter)
            elif index.type.rank:
                values = self._write_index(axis, index)
                declarations.append(f"array[size({values})] int {array} = {values};")
                loops.append(f"for ({counter} in 1:size({array}))")
                indexes.append(f"{array}[{counter}]")
                positions.append(counter)
            else:
                indexes.append(self._write_index(axis, index))
        return (
            " ".join(declarations + loops),
            f"result[{', '.join(indexes)}]" if indexes else "result",
            positions,
        )

    def _define_function(self, stem: str, suffix: str, result: Type, body: str) -> str:
        """Define a function of the factor's `inputs` with the statements `body`, and return its call."""
        name = get_derived_name(self.compiler.program, f"{stem}{len(self.compiler.functions) + 1}") + suffix
        parameters = ", ".join(f"data {node.type} {input}" for input, node in self.inputs.items())
        message = f"{self.factor.density.distribution}: the sizes of two arguments must be equal, but are "
        checks = " ".join(
            f"if ({length} != {self.lengths[0]})"
            f' fatal_error("{message}", {self.lengths[0]}, " and ", {length});'
            for length in self.lengths[1:]
        )
        self.compiler.define_function(
            f"{result} {name}({parameters}) {{ {checks} {body} }}", self.factor.span
        )
        return f"{name}({', '.join(self.inputs)})"

    def write_probability(self, suffix: str, value: str) -> str:
        arguments = f"{value} | {', '.join(self.event[1:])}" if self.event[1:] else value
        return f"{self.factor.density.distribution}{suffix}({arguments})"

    def write_log_density(self) -> str:
        """Return the normalised log density of one event."""
        density = self.write_probability(self.factor.density.kind.normalized.suffix, self.event[0])
        if self.factor.truncation is None:
            return density
        is_outside = self._write_outside(self.event[0])
        return f"{is_outside} ? negative_infinity() : {density} - {self.write_log_mass()}"

    def write_log_mass(self) -> str:
        """Return the log probability of one event's truncation."""
        truncation = self.factor.truncation
        assert truncation is not None
        below = "lower_bound - 1" if self.factor.outcome.type.is_discrete else "lower_bound"
        log_mass = self.write_probability("_lcdf", "upper_bound")
        if not truncation.upper:
            log_mass = self.write_probability("_lccdf", below)
        elif truncation.lower:
            log_mass = f"log_diff_exp({log_mass}, {self.write_probability('_lcdf', below)})"
        return f"size(outcome) * {log_mass}" if self.factor.event_ranks[0] else log_mass

    def _write_outside(self, value: str) -> str:
        """Return the condition that the event `value` violates the truncation."""
        minimum, maximum = (f"{x}({value})" if self.factor.event_ranks[0] else value for x in ("min", "max"))
        tests = {"lower_bound": f"{minimum} < lower_bound", "upper_bound": f"{maximum} > upper_bound"}
        return " || ".join(test for bound, test in tests.items() if bound in self.inputs)

    def write_draw(self) -> str:
        """Return the call that draws one event. Raise CompileError if the distribution has no generator."""
        density, distribution = self.factor.density, self.factor.distribution
        name = f"{density.distribution}_rng"
        call = f"{name}({', '.join(self.event[1:])})"
        if not isinstance(density.callee, Overload):
            result, *parameters = [node.type for node in density.arguments]
            headers = (function.header for function in self.compiler.program.functions)
            if not any(
                header.name == name and header.type.members == (*parameters, result) for header in headers
            ):
                reason = f"define {result} {name}({', '.join(map(str, parameters))}) to draw from it"
                raise make_derivation_error(reason, density.span)
            return call
        if distribution is None or distribution.generator is None:
            raise make_derivation_error(f"there is no {name}", density.span)
        result, *parameters = [
            _get_entry_type(node.type) if is_vectorized else node.type
            for node, is_vectorized in zip(density.arguments, self.factor.is_vectorized)
        ]
        matches = (
            match_pattern(item.pattern, list(map(Argument, parameters))) for item in OVERLOADS.get(name, ())
        )
        if any(match and match.result == result for match in matches):
            return call
        return f"{distribution.name}{REPLICATE_SUFFIX}({', '.join(self.event)})"

    def _restore_shape(self, value: str, type: Type) -> str:
        """Convert `value`, which has `type` and the layout of the outcome, to the layout of the element."""
        if self.element_type.rank == 1 and type != self.element_type:
            return f"{_CONVERSIONS[self.element_type.kind]}({value})"
        node, is_transposed = strip_promotions(self.factor.outcome), False
        while isinstance(node, Call) and is_reshape(node):
            is_transposed ^= node.type == MATRIX
            node = node.arguments[0]
        if type.rank < self.element_type.rank:
            shape = "cols(element), rows(element)" if is_transposed else "rows(element), cols(element)"
            value = f"to_matrix({value}, {shape})"
        return f"{value}'" if is_transposed else value
