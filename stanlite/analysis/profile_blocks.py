"""Finds the `profile` blocks that each stage of a run executes."""

from stanlite.errors import Span
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Block, Call, FunctionName, Program, walk_tree


def find_profile_blocks(program: Program, stage: str) -> dict[str, set[Span]]:
    """Return the spans inside the blocks of each name. `stage` is "gradient", "draw" or "run"."""
    trees = {
        "gradient": (*program.transformed_parameters, *program.model),
        "draw": (*program.transformed_parameters, *program.generated_quantities),
        "run": program.transformed_data,
    }
    pending: list[object] = [trees[stage]]
    unvisited = {function.header: function.body for function in program.functions if function.body}
    blocks: dict[str, set[Span]] = {}
    for tree in pending:  # which grows
        for node in walk_tree(tree):
            if isinstance(node, Block) and node.profile is not None:
                spans = (inner.span for inner in walk_tree(node) if hasattr(inner, "span"))
                blocks.setdefault(node.profile, set()).update(spans)
            elif isinstance(node, Call | FunctionName) and isinstance(node.callee, FunctionSignature):
                pending.append(unvisited.pop(node.callee, ()))
    return blocks
