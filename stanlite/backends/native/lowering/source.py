"""Finds the AST of a Python function, and analyses its statements."""

import ast
import linecache
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_SCOPES = (ast.FunctionDef, ast.Lambda)
_CACHE_SIZE = 512  # entries: enough for one large model, and at most about 20 MB


def _starts_statement(line: str) -> bool:
    return line[0] not in " \t\r\n#)]}"


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_statement(filename: str, start: int, text: str) -> ast.Module:
    return ast.parse("\n" * start + text, filename)


@lru_cache(maxsize=_CACHE_SIZE)
def _list_functions(tree: ast.Module) -> list[ast.FunctionDef | ast.Lambda]:
    return [node for node in ast.walk(tree) if isinstance(node, _SCOPES)]


def find_definition(code: CodeType) -> ast.FunctionDef | ast.Lambda:
    """Return the `def` or `lambda` node of `code`. Only its top-level statement is parsed."""
    return _find_definition(code, code.co_filename)


@lru_cache(maxsize=_CACHE_SIZE)
def _find_definition(code: CodeType, filename: str) -> ast.FunctionDef | ast.Lambda:
    lines = linecache.getlines(filename)
    if not lines:
        raise TypeError(f"the source of {code.co_name} is not available")
    start = end = code.co_firstlineno - 1
    while not _starts_statement(lines[start]):
        start -= 1
    decorated = lines[start].startswith("@")
    for end in range(start + 1, len(lines) + 1):
        if end < len(lines) and _starts_statement(lines[end]):
            if not decorated:
                break
            decorated = lines[end].startswith("@")
    tree = _parse_statement(filename, start, "".join(lines[start:end]))
    if isinstance(first := tree.body[0], ast.FunctionDef) and _is_source_of(first, code):
        return first  # the usual case, which needs no walk of the tree
    matches = [node for node in _list_functions(tree) if _is_source_of(node, code)]
    return max(matches, key=lambda node: (node.lineno, node.col_offset))


def _is_source_of(node: Any, code: CodeType) -> bool:
    if getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if isinstance(node, ast.FunctionDef):
        return (node.decorator_list[0] if node.decorator_list else node).lineno == code.co_firstlineno
    body, spans = node.body, [span for span in code.co_positions() if span[3]]
    if not spans:  # Python 3.12 gives none for a lambda that returns a constant
        is_constant = not any(isinstance(child, ast.Name) for child in ast.walk(body))
        value = is_constant and eval(compile(ast.Expression(body), code.co_filename, "eval"))
        return node.lineno == code.co_firstlineno and is_constant and repr(value) == repr(code.co_consts[-1])
    return node.lineno == code.co_firstlineno and all(
        (body.lineno, body.col_offset) <= (line, column)
        and (last, end) <= (body.end_lineno, body.end_col_offset)
        for line, last, column, end in spans
        if (line, column) != (node.lineno, node.col_offset)
    )


class Parameters(NamedTuple):
    """The names of a function's parameters."""

    positional: tuple[str, ...]
    named: tuple[str, ...]  # those, then the keyword-only ones
    plain_count: int | None  # the number of parameters, if all are positional


@lru_cache(maxsize=_CACHE_SIZE)
def get_parameters(function: ast.FunctionDef | ast.Lambda) -> Parameters:
    spec = function.args
    positional = tuple([arg.arg for arg in (*spec.posonlyargs, *spec.args)])
    is_plain = not (spec.vararg or spec.kwonlyargs or spec.kwarg)
    named = (*positional, *[arg.arg for arg in spec.kwonlyargs])
    return Parameters(positional, named, len(positional) if is_plain else None)


def iterate_statements(block: Iterable[ast.stmt], loops: bool = True) -> Iterator[ast.stmt]:
    """Yield the statements of `block` recursively, skipping functions, and loop bodies unless `loops`."""
    for node in block:
        yield node
        if isinstance(node, ast.If) or (loops and isinstance(node, ast.For | ast.While)):
            yield from iterate_statements(node.body + node.orelse, loops)


def iterate_target_names(target: ast.expr | None) -> Iterator[str]:
    """Yield the names that an assignment to `target` binds."""
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Starred):
        yield from iterate_target_names(target.value)
    elif isinstance(target, ast.Tuple | ast.List):
        for item in target.elts:
            yield from iterate_target_names(item)


@lru_cache(maxsize=_CACHE_SIZE)
def find_assigned_names(loop: ast.For | ast.While) -> dict[str, bool]:
    """Map each name that `loop` binds to whether only augmented assignments bind it."""
    assigned: dict[str, bool] = {}
    for node in iterate_statements(loop.body):
        for name in _iterate_assigned_names(node):
            assigned[name] = assigned.get(name, True) and isinstance(node, ast.AugAssign)
    return assigned


@lru_cache(maxsize=_CACHE_SIZE)
def find_bound_names(branch: ast.If) -> tuple[str, ...]:
    """Return the names that either side of `branch` assigns, or defines as functions."""
    names: list[str] = []
    pending = branch.body + branch.orelse
    for node in pending:
        if isinstance(node, ast.If):
            names += find_bound_names(node)
        elif isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.For | ast.While):
            pending += node.body
        names += _iterate_assigned_names(node)
    return tuple(dict.fromkeys(names))


def _iterate_assigned_names(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield from iterate_target_names(target)


@lru_cache(maxsize=_CACHE_SIZE)
def find_loop_exits(loop: ast.For | ast.While) -> frozenset[type]:
    """Return which of `ast.Break`, `ast.Continue` and `ast.Return` can end an iteration of `loop`."""
    jumps = {type(node) for node in iterate_statements(loop.body, loops=False)} & {ast.Break, ast.Continue}
    return frozenset(jumps | ({type(node) for node in iterate_statements(loop.body)} & {ast.Return}))


def is_terminated(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return is_terminated(last.body) and is_terminated(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def find_names_read_after(function: ast.AST, loop: ast.stmt) -> set[str]:
    """Return the names that `function` reads on lines after `loop`."""
    return {
        node.id
        for node in ast.walk(function)
        if isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Load)
        and node.lineno > (loop.end_lineno or 0)
    }
