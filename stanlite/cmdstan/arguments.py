"""Parses CmdStan's command line, and records the arguments that a run used."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from stanlite.cmdstan.grammar import METHOD_NAMES, ROOT, Choice, Group, Scalar, ValueArgument
from stanlite.errors import SamplingError


def _index_nodes(group: Group, prefix: str = "") -> Iterator[tuple[str, ValueArgument | Choice]]:
    for name, node in group.items():
        if not isinstance(node, ValueArgument | Choice):
            yield from _index_nodes(node, f"{prefix}{name}.")
            continue
        yield prefix + name, node
        for option, children in node.options.items() if isinstance(node, Choice) else ():
            yield from _index_nodes(children, f"{prefix}{option}.")


_NODES = dict(_index_nodes(ROOT))


class Arguments:
    """The value of each argument by its path, such as "sample.adapt.delta" or "sample.hmc.nuts.max_depth".

    Assigning a value records it for the output files.
    """

    def __init__(self, given: dict[str, Scalar]) -> None:
        self._given, self._values = given, dict(given)

    def __getitem__(self, path: str) -> Any:
        return self._values.get(path, _NODES[path].default)

    def __setitem__(self, path: str, value: Scalar) -> None:
        self._values[path] = value

    def get_given(self, path: str) -> Any:
        """Return the value on the command line, or None if the client left the choice to CmdStan."""
        return self._given.get(path)

    def list_unused(self) -> list[str]:
        """Return the names of the given arguments that have no effect."""
        paths = [
            path
            for path in self._given
            if isinstance(node := _NODES[path], ValueArgument) and not node.is_used
        ]
        return [path.rpartition(".")[2] for path in paths]

    def build_config(self, group: Group = ROOT, prefix: str = "") -> dict[str, object]:
        """Return the arguments that have an effect, nested as in CmdStan's configuration file."""
        config: dict[str, object] = {}
        for name, node in group.items():
            if isinstance(node, Choice):
                option = self[prefix + name]
                children = self.build_config(node.options[option], f"{prefix}{option}.")
                config[name] = {"value": option, option: children}
            elif not isinstance(node, ValueArgument):
                config[name] = self.build_config(node, f"{prefix}{name}.")
            elif node.is_used:
                config[name] = self[prefix + name]
        return config


def parse_value(path: str, text: str) -> Scalar:
    node = _NODES[path]
    if isinstance(node, Choice):
        if text in node.options:
            return text
    else:
        with suppress(ValueError):
            if (value := node.parse(text)) is not None:
                return value
    name = path.rpartition(".")[2]
    raise SamplingError(f"{text!r} is not a valid value for {name}: expected {_describe_values(node)}")


def parse_arguments(words: Sequence[str]) -> Arguments:
    """Bind each word to the innermost open group that has its name, and close the groups inside that."""
    given: dict[str, Scalar] = {}
    open_groups: list[tuple[str, Group]] = [("", ROOT)]
    for word in words:
        name, separator, text = (f"method={word}" if word in METHOD_NAMES else word).partition("=")
        while open_groups and name not in open_groups[-1][1]:
            open_groups.pop()
        prefix, group = open_groups[-1] if open_groups else ("", {})
        node, path = group.get(name), prefix + name
        if node is None or isinstance(node, ValueArgument | Choice) != bool(separator):
            raise SamplingError(
                f"{word} is either mistyped or misplaced.", hint="help-all lists the arguments"
            )
        if not isinstance(node, ValueArgument | Choice):
            open_groups.append((f"{path}.", node))
            continue
        if path in given:
            raise SamplingError(f"{name} is given twice")
        given[path] = parse_value(path, text)
        if isinstance(node, Choice):
            open_groups.append((f"{prefix}{text}.", node.options[text]))
    if "method" not in given:
        raise SamplingError("A method must be specified!", hint=f"choose from {', '.join(METHOD_NAMES)}")
    return Arguments(given)


def _describe_values(node: ValueArgument | Choice) -> str:
    return f"one of {', '.join(node.options)}" if isinstance(node, Choice) else node.description


def format_help(group: Group = ROOT, indent: str = "") -> Iterator[str]:
    for name, node in group.items():
        if isinstance(node, Choice):
            yield f"{indent}{name}=<{_describe_values(node)}>"
            yield from format_help({key: x for key, x in node.options.items() if x}, indent + "  ")
        elif isinstance(node, ValueArgument):
            remark = f"default {node.default!r}" if node.is_used else "no effect"
            yield f"{indent}{name}=<{node.description}>  ({remark})"
        else:
            yield indent + name
            yield from format_help(node, indent + "  ")
