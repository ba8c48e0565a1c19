"""Lowers expressions: evaluates compile-time values, and emits IR for the rest."""

import ast
import builtins
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion, Op
from stanlite.backends.native.lowering.joins import BranchValue, CarriedVariable, UndefinedValue, join_values
from stanlite.backends.native.lowering.switches import SourceContext
from stanlite.backends.native.lowering.symbols import Symbol, Tracer, is_number
from stanlite.backends.native.runtime.markers import Location
from stanlite.dsl.arrays import Array

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_BUILTINS = vars(builtins)
_DIVISIONS = {"truediv": opcodes.DIV, "floordiv": opcodes.FLOORDIV, "mod": opcodes.MOD}
_IDENTITY_AND_MEMBERSHIP: dict[type, Callable[[Any, Any], bool]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class LoopFlags(NamedTuple):
    continue_flag: Op | None  # a cell: whether there is another iteration
    exit_flag: Op | None  # a cell: whether this iteration has ended


class CallFrame:
    """One call of a function. `outer` is the enclosing call, or the module's globals."""

    __slots__ = (
        "call_location",
        "carried",
        "filename",
        "loops",
        "names",
        "node",
        "outer",
        "region",
        "return_flag",
        "returns",
    )

    def __init__(
        self,
        node: Any,
        filename: str,
        names: dict[str, Any],
        outer: "CallFrame | dict[str, Any]",
        region: Any = None,
        call_location: Location = (),
    ) -> None:
        self.node, self.filename, self.names, self.outer, self.region = node, filename, names, outer, region
        self.call_location = call_location
        self.carried: dict[str, CarriedVariable] = {}
        self.loops: list[LoopFlags] = []
        self.returns: list[BranchValue] = []
        self.return_flag: Op | None = None  # a cell


@dataclass(eq=False)
class Closure:
    """A function defined while lowering."""

    node: Any
    frame: CallFrame
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]


class SymbolicRange(NamedTuple):
    """A `range` whose bounds may be run-time values."""

    start: Any
    stop: Any
    step: int = 1
    independent: bool = False


def get_static_items(value: Any) -> list[Any]:
    """Return the items of `value`, whose length must be known at compile time."""
    if isinstance(value, SymbolicRange):
        return list(range(value.start, value.stop, value.step))
    return list(value)


class ExpressionLowerer(Tracer):
    def __init__(self, region: IRRegion, context: SourceContext) -> None:
        super().__init__(region)
        self.source_filename, self.switches = context
        self.frame = CallFrame(None, "", {}, {})

    def call_function(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        return self.apply_function(function, args, keywords)

    def apply_function(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign_target(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def evaluate_expression(self, node: ast.expr) -> Any:
        return _EXPRESSION_HANDLERS[type(node)](self, node)

    @property
    def is_in_source(self) -> bool:
        """Whether the current function is in the user's source, whose conditions switches decide."""
        return self.frame.filename == self.source_filename

    def decide_condition(self, value: Any) -> Any:
        """Return `value` as a Boolean, which is a constant if the switches decide it."""
        if type(value) is not Symbol:
            return bool(value)
        condition = self.to_bool(value)
        if isinstance(condition, Symbol) and self.is_in_source:
            decided = self.switches.decide_value(condition.op, self.builder.region)
            return condition if decided is None else bool(decided)
        return condition

    def _reject_node(self, node: ast.AST) -> Any:
        raise TypeError(f"the DSL has no {type(node).__name__}")

    def _evaluate_constant(self, node: ast.Constant) -> Any:
        return node.value

    def _evaluate_name(self, node: ast.Name) -> Any:
        frame: Any = self.frame
        name = node.id
        while type(frame) is CallFrame:
            if name in frame.names:
                value = frame.names[name]
                if type(value) is UndefinedValue:
                    raise TypeError(f"'{name}' cannot be read here: {value.reason}")
                return value.read_value() if type(value) is CarriedVariable else value
            frame = frame.outer
        if name in frame:
            return frame[name]
        if name in _BUILTINS:
            return _BUILTINS[name]
        raise NameError(f"name '{name}' is not defined")

    def _evaluate_attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate_expression(node.value)
        if isinstance(owner, tuple) and isinstance(member := getattr(type(owner), node.attr, None), property):
            return self.apply_function(member.fget, (owner,), {})
        return getattr(owner, node.attr)

    def evaluate_items(self, nodes: list[Any]) -> list[Any]:
        values = []
        for node in nodes:
            if type(node) is ast.Starred:
                values += get_static_items(self.evaluate_expression(node.value))
            else:
                values.append(_EXPRESSION_HANDLERS[type(node)](self, node))
        return values

    def _evaluate_tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.evaluate_items(node.elts))

    def _evaluate_list(self, node: ast.List) -> Any:
        return self.evaluate_items(node.elts)

    def _evaluate_dict(self, node: Any) -> Any:
        return dict(zip(self.evaluate_items(node.keys), self.evaluate_items(node.values)))

    def _evaluate_slice(self, node: ast.Slice) -> Any:
        return slice(
            *(part and self.evaluate_expression(part) for part in (node.lower, node.upper, node.step))
        )

    def _evaluate_subscript(self, node: ast.Subscript) -> Any:
        owner = _EXPRESSION_HANDLERS[type(node.value)](self, node.value)
        key = _EXPRESSION_HANDLERS[type(node.slice)](self, node.slice)
        if isinstance(owner, Array):
            return owner[key]
        if type(owner) in (tuple, list):
            return self._index_table(owner, key) if isinstance(key, Symbol) else owner[key]
        return self.call_function(owner.__getitem__, key)

    def _index_table(self, numbers: Any, index: Symbol) -> Any:
        """Index a table of numbers at run time."""
        table = self.allocate_array(
            (len(numbers),), int if all(type(number) is int for number in numbers) else float
        )
        for position, number in enumerate(numbers):
            table.memory.store(position, number)
        return table[index]

    def _evaluate_joined_str(self, node: ast.JoinedStr) -> Any:
        return "".join(self.evaluate_items(node.values))

    def _evaluate_formatted_value(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate_expression(node.value)
        spec = self.evaluate_expression(node.format_spec) if node.format_spec else ""
        return format(repr(value) if node.conversion == ord("r") else value, spec)

    def _evaluate_lambda(self, node: Any) -> Closure:
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults)
        keyword_defaults = {
            name.arg: self.evaluate_expression(default) for name, default in keywords if default
        }
        return Closure(node, self.frame, tuple(self.evaluate_items(node.args.defaults)), keyword_defaults)

    def _evaluate_call(self, node: ast.Call) -> Any:
        function, args = (
            _EXPRESSION_HANDLERS[type(node.func)](self, node.func),
            self.evaluate_items(node.args),
        )
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate_expression(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        return self.apply_function(function, args, keywords)

    # Operators

    def apply_operator(self, name: str, a: Any, b: Any) -> Any:
        """Apply the binary operator whose special method is `__{name}__`."""
        if is_number(a) and is_number(b):
            if name in _DIVISIONS:  # Python would raise on a constant 0
                return self.apply_op(_DIVISIONS[name], a, b)
        else:
            for owner, other, method in ((a, b, f"__{name}__"), (b, a, f"__r{name}__")):
                if hasattr(special := getattr(type(owner), method, None), "__code__") and not is_number(
                    owner
                ):
                    result = self.call_function(special, owner, other)
                    if result is not NotImplemented:
                        return result
        return getattr(operator, f"__{name}__")(a, b)

    def _evaluate_bin_op(self, node: Any) -> Any:
        chain = []
        while isinstance(node, ast.BinOp):  # a long sum is deep on its left
            chain.append(node)
            node = node.left
        value = self.evaluate_expression(node)
        for link in reversed(chain):
            value = self.apply_operator(
                _OPERATORS[type(link.op)], value, self.evaluate_expression(link.right)
            )
        return value

    def apply_augmented(self, node: ast.AugAssign, old: Any) -> Any:
        name, value = _OPERATORS[type(node.op)], self.evaluate_expression(node.value)
        if isinstance(old, Array) and name == "add":
            return old.__iadd__(value)
        return self.apply_operator(name, old, value)

    def _evaluate_unary_op(self, node: ast.UnaryOp) -> Any:
        value = self.evaluate_expression(node.operand)
        if isinstance(node.op, ast.Not):
            return self.negate_value(value)
        if isinstance(node.op, ast.USub):
            return -value if is_number(value) else self.call_function(value.__neg__)
        return value if isinstance(node.op, ast.UAdd) else self._reject_node(node.op)

    def _evaluate_compare(self, node: ast.Compare) -> Any:
        return self._compare_from(node, self.evaluate_expression(node.left), 0)

    def _compare_from(self, node: ast.Compare, left: Any, position: int) -> Any:
        right, kind = self.evaluate_expression(node.comparators[position]), type(node.ops[position])
        if kind in _IDENTITY_AND_MEMBERSHIP:
            result = _IDENTITY_AND_MEMBERSHIP[kind](left, right)
        else:
            result = self.apply_operator(_OPERATORS[kind], left, right)
        if position + 1 == len(node.ops):
            return result
        return self.evaluate_conditional(
            result, lambda: self._compare_from(node, right, position + 1), lambda: False
        )

    def _evaluate_bool_op(self, node: ast.BoolOp) -> Any:
        decisive = isinstance(node.op, ast.Or)
        value = self.evaluate_expression(node.values[0])
        for operand in node.values[1:]:
            if isinstance(truth := self.decide_condition(value), Symbol):
                undecided = self.negate_value(truth) if decisive else truth
                value = self.evaluate_conditional(
                    undecided,
                    lambda: self.decide_condition(self.evaluate_expression(operand)),  # noqa: B023
                    lambda: decisive,
                )
            elif truth != decisive:
                value = self.evaluate_expression(operand)
            elif isinstance(value, Symbol):
                value = truth
        return value

    def _evaluate_if_exp(self, node: ast.IfExp) -> Any:
        condition = self.evaluate_expression(node.test)
        if type(condition) is not Symbol:
            return self.evaluate_expression(node.body if condition else node.orelse)
        return self.evaluate_conditional(
            condition,
            lambda: self.evaluate_expression(node.body),
            lambda: self.evaluate_expression(node.orelse),
        )

    def evaluate_conditional(
        self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]
    ) -> Any:
        condition = self.decide_condition(condition)
        if not isinstance(condition, Symbol):
            return if_true() if condition else if_false()
        paths = []
        with self.builder.open_branch(condition.op) as branch:
            for region, arm in zip(branch.regions, (if_true, if_false)):
                with self.builder.enter_region(region):
                    paths.append((region, arm()))
        result, values = join_values(self, paths), [value for _, value in paths]
        if self.is_in_source and isinstance(result, Symbol) and not any(result is value for value in values):
            self.switches.record_selection(result.op, condition.op, *map(self.to_op, values))
        return result

    # Comprehensions

    def _evaluate_list_comp(self, node: Any) -> Any:
        return self._evaluate_comprehension(node.generators, [node.elt], [])

    def _evaluate_dict_comp(self, node: ast.DictComp) -> Any:
        values = self._evaluate_comprehension(node.generators, [node.key, node.value], [])
        return dict(zip(values[::2], values[1::2]))

    def _evaluate_comprehension(
        self, generators: list[ast.comprehension], nodes: list[ast.expr], values: list[Any]
    ) -> list[Any]:
        """Extend `values` with those of `nodes` for each item, with its names bound in a new frame."""
        (generator, *inner), outer = generators, self.frame
        items = get_static_items(self.evaluate_expression(generator.iter))
        self.frame = CallFrame(outer.node, outer.filename, {}, outer)
        try:
            for item in items:
                self.assign_target(generator.target, item)
                if generator.ifs and not all(map(self.evaluate_expression, generator.ifs)):
                    continue
                if inner:
                    self._evaluate_comprehension(inner, nodes, values)
                else:
                    for node in nodes:
                        values.append(_EXPRESSION_HANDLERS[type(node)](self, node))
        finally:
            self.frame = outer
        return values


_EXPRESSION_HANDLERS: dict[type, Callable[..., Any]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), ExpressionLowerer._reject_node),
    ast.Constant: ExpressionLowerer._evaluate_constant,
    ast.Name: ExpressionLowerer._evaluate_name,
    ast.Attribute: ExpressionLowerer._evaluate_attribute,
    ast.Tuple: ExpressionLowerer._evaluate_tuple,
    ast.List: ExpressionLowerer._evaluate_list,
    ast.Dict: ExpressionLowerer._evaluate_dict,
    ast.Slice: ExpressionLowerer._evaluate_slice,
    ast.Subscript: ExpressionLowerer._evaluate_subscript,
    ast.JoinedStr: ExpressionLowerer._evaluate_joined_str,
    ast.FormattedValue: ExpressionLowerer._evaluate_formatted_value,
    ast.Lambda: ExpressionLowerer._evaluate_lambda,
    ast.Call: ExpressionLowerer._evaluate_call,
    ast.BinOp: ExpressionLowerer._evaluate_bin_op,
    ast.UnaryOp: ExpressionLowerer._evaluate_unary_op,
    ast.Compare: ExpressionLowerer._evaluate_compare,
    ast.BoolOp: ExpressionLowerer._evaluate_bool_op,
    ast.IfExp: ExpressionLowerer._evaluate_if_exp,
    ast.ListComp: ExpressionLowerer._evaluate_list_comp,
    ast.DictComp: ExpressionLowerer._evaluate_dict_comp,
    ast.GeneratorExp: ExpressionLowerer._evaluate_list_comp,
}
