"""The patterns in which library functions declare their Stan signatures, and how arguments match them.

A pattern is `parameters -> result`, or several of those joined by `;`:

    "vector, vector -> real"                  Stan's unsized types, with `array[,] int` and `tuple(a, b)`
    "-> real"                                 no parameters
    "vector|row_vector, data real -> real"    alternatives; `data` rejects what depends on parameters
    "array[*] real -> int"                    any number of array dimensions, or none
    "reals, ints -> real"                     reals = real|array[] real|vector|row_vector;
                                              ints, vectors, row_vectors = one, or an array of them
    "reals, reals -> ints"                    a plural result is single if every plural argument is, and an
                                              array otherwise (random generators)
    "each real, each int -> each real"        elementwise: `each real` is a real, vector, row vector or matrix
                                              in any array. The containers among the `each` and `array[*]`
                                              arguments agree in shape, which is the result's.
    "T, int -> array[] T"                     a capital letter is a type variable: the common type of the
    "T: vector|matrix, T|real -> T"           arguments that are exactly it, kept to its alternatives
    "function(real, vector, ... -> vector), vector, ... -> vector"
                                              a user's function, which may declare `data` only the parameters
                                              marked so. Its extra parameters take the arguments at `...`,
                                              or the members of the next `tuple(...)`.
    "density(array[] T, data int, data int, ... -> real), array[] T, int, ... -> real"
                                              the same, but `_lpdf` and `_lpmf` functions are allowed too

Arguments are promoted to the parameter that they match, so `reals` and `each real` never receive an int.
The overload with the lowest promotion cost is chosen; ties go to the first.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from stanlite.errors import Span
from stanlite.frontend.function_kinds import (
    FunctionKind,
    get_distribution_name,
    get_function_kind,
)
from stanlite.frontend.types import KINDS, Type, compute_promotion_cost, find_common_type, make_tuple_type


class Overload(NamedTuple):
    """A library function with one pattern. `function` is opaque to the front end."""

    name: str
    pattern: str
    function: Any = None


OverloadTable: TypeAlias = Mapping[str, Sequence[Overload]]


class Parameter(NamedTuple):
    span: Span
    name: str
    type: Type
    data: bool
    is_used: bool = True  # false if the function has a body that never refers to it


class FunctionSignature(NamedTuple):
    """The signature of a user's function. Overloads share a name, but never a header."""

    span: Span
    name: str
    parameters: tuple[Parameter, ...]
    result: Type

    @property
    def kind(self) -> FunctionKind:
        return get_function_kind(self.name)

    @property
    def distribution(self) -> str | None:
        """The name without its suffix, for a probability function or a generator."""
        return get_distribution_name(self.name)

    @property
    def type(self) -> Type:
        return Type("function", 0, (*(p.type for p in self.parameters), self.result))

    @property
    def pattern(self) -> str:
        parameters = ", ".join(f"data {p.type}" if p.data else str(p.type) for p in self.parameters)
        return f"{parameters} -> {self.result}"


class Argument(NamedTuple):
    """The properties of an argument that overload resolution uses.

    `functions` are the overloads of a function name, and `members` the items of a tuple literal.
    """

    type: Type
    data: bool = True
    functions: tuple[FunctionSignature, ...] = ()
    members: "tuple[Argument, ...]" = ()


class Match(NamedTuple):
    """The type that each argument is promoted to, the result, and the overloads chosen for function names."""

    cost: int
    parameters: tuple[Type, ...]
    result: Type
    functions: tuple[FunctionSignature, ...] = ()


class Form(NamedTuple):
    """One alternative. `kind` is a type's kind, a type variable, "density" or "..."."""

    kind: str
    depth: int = 0
    any_depth: bool = False  # whether it takes any number of array dimensions
    members: "tuple[Slot, ...]" = ()


class Slot(NamedTuple):
    """The pattern for one parameter or result."""

    forms: tuple[Form, ...]
    data: bool = False
    singles: tuple[Type, ...] = ()  # for plurals, the alternatives that count as a single value


class Signature(NamedTuple):
    text: str
    parameters: tuple[Slot, ...]
    result: Slot
    variables: Mapping[str, tuple[Form, ...]]  # the alternatives of each, or none if it may be anything


_PLURALS = {"reals": "real", "ints": "int", "vectors": "vector", "row_vectors": "row_vector"}
_VARIADIC = Slot((Form("..."),))


class _PatternParser:
    """A recursive-descent parser for one signature."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.tokens = ["", *reversed(re.findall(r"\w+|->|\.\.\.|\[[,*]*\]|\S", text))]
        self.variables: dict[str, tuple[Form, ...]] = {}

    def parse_signature(self) -> Signature:
        parameters = self.parse_slots("->")
        (result,) = self.parse_slots("")
        return Signature(self.text, parameters, result, self.variables)

    def accept_token(self, token: str) -> bool:
        is_next = self.tokens[-1] == token
        if is_next:
            self.tokens.pop()
        return is_next

    def parse_slots(self, end: str) -> tuple[Slot, ...]:
        slots: list[Slot] = []
        while not self.accept_token(end):
            if slots and not self.accept_token(","):
                raise ValueError(f"unexpected '{self.tokens[-1]}' in the pattern '{self.text}'")
            if self.tokens[-1] != end:  # a tuple of one has a final comma
                slots.append(self.parse_slot())
        return tuple(slots)

    def parse_slot(self) -> Slot:
        data = self.accept_token("data")
        forms: list[Form] = []
        singles = []
        while not forms or self.accept_token("|"):
            if self.tokens[-1] in _PLURALS:
                kind = _PLURALS[self.tokens.pop()]
                singles.append(Type(kind))
                forms += [Form(kind), Form(kind, 1)]
                forms += [Form("vector"), Form("row_vector")] if kind == "real" else []
            elif self.accept_token("each"):
                scalar = self.parse_form().kind
                forms += [Form(kind, any_depth=True) for kind in KINDS if KINDS[kind][1] == scalar]
            else:
                forms.append(self.parse_form())
        return Slot(tuple(forms), data, tuple(singles))

    def parse_form(self) -> Form:
        brackets = self.tokens.pop() if self.accept_token("array") else ""
        any_depth = brackets == "[*]"
        depth = brackets.count(",") + 1 if brackets and not any_depth else 0
        kind = self.tokens.pop()
        if kind in ("tuple", "function", "density") and self.accept_token("("):
            members = (
                self.parse_slots(")") if kind == "tuple" else self.parse_slots("->") + self.parse_slots(")")
            )
            return Form(kind, depth, any_depth, members)
        if kind.isupper():
            self.variables[kind] = (
                self.parse_slot().forms if self.accept_token(":") else self.variables.get(kind, ())
            )
        elif kind not in (*KINDS, "void", "..."):
            raise ValueError(f"unexpected '{kind}' in the pattern '{self.text}'")
        return Form(kind, depth, any_depth)


@cache
def parse_pattern(pattern: str) -> tuple[Signature, ...]:
    return tuple(_PatternParser(text).parse_signature() for text in pattern.split(";"))


def match_pattern(pattern: str, arguments: Sequence[Argument]) -> Match | None:
    """Return the lowest-cost match of `arguments` with `pattern`, or None."""
    return min(find_matches(pattern, arguments), key=lambda candidate: candidate.cost, default=None)


def find_matches(pattern: str, arguments: Sequence[Argument]) -> Iterator[Match]:
    """Yield a match for each signature of `pattern` and each choice of overloads for function names."""
    choices = [argument.functions for argument in arguments if argument.functions]
    for signature in parse_pattern(pattern):
        if choices and len(choices) != len(_get_callbacks(signature)):
            continue
        for functions in product(*choices):
            if candidate := _match_signature(signature, arguments, functions):
                yield candidate


def find_mismatched_arguments(signature: Signature, arguments: Sequence[Argument]) -> list[int]:
    """Return the indexes of the `arguments` that do not match their own parameter of `signature`."""
    variables = _bind_type_variables(signature, arguments, ())
    return [
        position
        for position, (slot, argument) in enumerate(zip(signature.parameters, arguments))
        if _VARIADIC not in (slot, *slot.forms[0].members)
        and not argument.functions
        and not _match_slot(slot, argument, variables)
    ]


def _match_signature(
    signature: Signature, arguments: Sequence[Argument], functions: tuple[FunctionSignature, ...]
) -> Match | None:
    slots = signature.parameters
    if slots[-1:] == (_VARIADIC,):  # pack the variadic arguments as a `tuple(...)`
        fixed_count = len(slots) - 1
        rest = tuple(arguments[fixed_count:])
        packed = Argument(make_tuple_type(*(a.type for a in rest)), members=rest)
        signature = signature._replace(
            parameters=(*slots[:fixed_count], Slot((Form("tuple", members=(_VARIADIC,)),)))
        )
        candidate = _match_signature(signature, [*arguments[:fixed_count], packed], functions)
        return candidate and candidate._replace(
            parameters=candidate.parameters[:-1] + candidate.parameters[-1].members
        )
    if len(slots) != len(arguments):
        return None
    variables = _bind_type_variables(signature, arguments, functions)
    headers = iter(functions)
    extra_parameters: tuple[Slot, ...] | None = ()
    cost, types = 0, []
    for slot, argument in zip(slots, arguments):
        if argument.functions:
            header = next(headers)
            extra_parameters = _get_extra_parameters(slot.forms[0], header, variables)
            slot_match = None if extra_parameters is None else (0, header.type)
        elif slot.forms[0].members == (_VARIADIC,):
            slot_match = _match_slot(
                Slot((Form("tuple", members=extra_parameters or ()),), slot.data), argument, variables
            )
        else:
            slot_match = _match_slot(slot, argument, variables)
        if slot_match is None:
            return None
        cost += slot_match[0]
        types.append(slot_match[1])
    result = _infer_result_type(signature, types, variables)
    return result and Match(cost, tuple(types), result, functions)


def _get_callbacks(signature: Signature) -> list[Form]:
    return [slot.forms[0] for slot in signature.parameters if slot.forms[0].kind in ("function", "density")]


def _bind_type_variables(
    signature: Signature, arguments: Sequence[Argument], functions: tuple[FunctionSignature, ...]
) -> dict[str, Type]:
    """Return the type of each type variable. One with no valid type is omitted, so its slots never match."""
    variables: dict[str, Type] = {}
    for name, alternatives in signature.variables.items():
        uses = [(slot, argument.type) for slot, argument in zip(signature.parameters, arguments)]
        for form, header in zip(_get_callbacks(signature), functions):
            uses += zip(form.members[:-1], header.type.members[:-1])
        bound = None
        for (forms, _, _), actual in uses:
            if len(forms) == 1 and forms[0].kind == name and actual.depth >= forms[0].depth:
                inner = actual.base if forms[0].any_depth else actual.add_dimensions(-forms[0].depth)
                bound = (find_common_type(bound, inner) or bound) if bound else inner
        if bound and alternatives:
            slot_match = _match_slot(Slot(alternatives), Argument(bound), variables)
            bound = slot_match[1] if slot_match else None
        if bound and bound.kind != "function":
            variables[name] = bound
    return variables


def _match_slot(slot: Slot, argument: Argument, variables: Mapping[str, Type]) -> tuple[int, Type] | None:
    """Return the cost and type of the lowest-cost alternative of `slot` for `argument`, or None."""
    actual = argument.type
    if slot.data and not argument.data:
        return None
    best = None
    for form in slot.forms:
        depth = actual.depth if form.any_depth else form.depth
        if form.kind == "tuple":
            members = argument.members or [
                Argument(m, argument.data or m.is_discrete) for m in actual.members
            ]
            member_matches = [
                slot_match
                for s, a in zip(form.members, members)
                if (slot_match := _match_slot(s, a, variables))
            ]
            if len(member_matches) < len(form.members):
                continue
            expected = make_tuple_type(*(slot_match[1] for slot_match in member_matches)).add_dimensions(
                depth
            )
        else:
            expected = variables.get(form.kind, Type(form.kind)).add_dimensions(depth)
        cost = compute_promotion_cost(actual, expected)
        if cost is not None and (best is None or cost < best[0]):
            best = (cost, expected)
    return best


def _get_extra_parameters(
    form: Form, header: FunctionSignature, variables: Mapping[str, Type]
) -> tuple[Slot, ...] | None:
    """Return the parameters of `header` beyond those of `form`, or None if it does not match `form`."""
    allowed_forms = ("density",) if header.kind.is_density else ("function", "density")
    if form.kind not in allowed_forms or header.kind.has_side_effects:
        return None
    listed_slots = [slot for slot in form.members[:-1] if slot != _VARIADIC]
    extra_count = len(header.parameters) - len(listed_slots)
    if extra_count < 0 or (extra_count > 0 and _VARIADIC not in form.members):
        return None
    for slot, parameter in zip(listed_slots, header.parameters):
        is_exact = _match_slot(slot, Argument(parameter.type), variables) == (0, parameter.type)
        if not is_exact or (parameter.data and not slot.data and not parameter.type.is_discrete):
            return None
    if _match_slot(form.members[-1], Argument(header.result), variables) != (0, header.result):
        return None
    return parse_pattern(header.pattern)[0].parameters[len(listed_slots) :]


def _infer_result_type(
    signature: Signature, types: Sequence[Type], variables: Mapping[str, Type]
) -> Type | None:
    result, slot_types = signature.result, list(zip(signature.parameters, types))
    if result.singles:
        return result.singles[0].add_dimensions(
            int(any(s.singles and t not in s.singles for s, t in slot_types))
        )
    if result.forms[0].any_depth:
        shape = _find_common_shape(
            [t for s, t in slot_types if t.rank and any(form.any_depth for form in s.forms)]
        )
        return shape and shape.with_scalar(result.forms[0].kind)
    return _instantiate_type(result.forms[0], variables)


def _find_common_shape(containers: Sequence[Type]) -> Type | None:
    """Return the shape of an elementwise result. An int array matches any container of the same rank."""
    shapes = {t.with_scalar("real") for t in containers if t.kind != "int"} or set(containers)
    if len(shapes) > 1 or len({t.rank for t in containers}) > 1:
        return None
    return shapes.pop() if shapes else Type("real")


def _instantiate_type(form: Form, variables: Mapping[str, Type]) -> Type:
    members = tuple(_instantiate_type(slot.forms[0], variables) for slot in form.members)
    return variables.get(form.kind, Type(form.kind, 0, members)).add_dimensions(form.depth)
