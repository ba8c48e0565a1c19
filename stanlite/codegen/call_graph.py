"""Limits on the call graph of a program's functions, which the native back end may inline."""

from functools import cache

from stanlite.errors import CompileError
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Call, FunctionName, Program, walk_tree

MAX_NODES = 1_000_000  # of a function's syntax tree, after inlining
MAX_CALL_DEPTH = 100  # of nested inlined calls


def _build_call_graph(program: Program) -> dict[FunctionSignature, list[FunctionSignature]]:
    return {
        function.header: [
            node.callee
            for node in walk_tree(function.body)
            if isinstance(node, Call | FunctionName) and isinstance(node.callee, FunctionSignature)
        ]
        for function in program.functions
    }


def _find_cycle_members(callees: dict[FunctionSignature, list[FunctionSignature]]) -> set[FunctionSignature]:
    members = set()
    for header in callees:
        reached, pending = set[FunctionSignature](), [header]
        while pending:
            unvisited = set(callees[pending.pop()]) - reached
            reached |= unvisited
            pending += unvisited
        members |= reached & {header}
    return members


def check_expansion(program: Program) -> None:
    """Raise CompileError if inlining a function of `program` exceeds MAX_NODES or MAX_CALL_DEPTH."""
    recursive = _find_cycle_members(callees := _build_call_graph(program))
    node_counts = {
        function.header: sum(1 for _ in walk_tree(function.body)) for function in program.functions
    }

    @cache
    def measure_inlined(header: FunctionSignature) -> tuple[int, int]:
        measurements = [measure_inlined(callee) for callee in callees[header] if callee not in recursive]
        return node_counts[header] + sum(size for size, _ in measurements), 1 + max(
            (depth for _, depth in measurements), default=0
        )

    for function in program.functions:
        size, depth = measure_inlined(function.header)
        if size > MAX_NODES or depth > MAX_CALL_DEPTH:
            limit = f"{MAX_NODES:,} nodes" if size > MAX_NODES else f"{MAX_CALL_DEPTH} calls deep"
            raise CompileError(
                f"with the functions that it calls, '{function.header.name}' is more than {limit}",
                function.span,
                "write the repetition as a loop, or as one recursive function",
            )
