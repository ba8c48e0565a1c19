"""Suggestions for a misspelled name or a call that matches no signature."""

from collections.abc import Iterable, Sequence

from stanlite.frontend.signatures import Argument, Signature, find_mismatched_arguments, parse_pattern

_MAX_SIGNATURES = 4


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    spellings = {other.lower(): other for other in known_names if other != name}
    candidates = get_close_matches(name.lower()[:100], spellings, n=1, cutoff=0.65)
    return f"did you mean '{spellings[candidates[0]]}'?" if candidates else None


def describe_closest_signatures(name: str, patterns: Iterable[str], arguments: Sequence[Argument]) -> str:
    """List the signatures in `patterns` with the fewest mismatched `arguments`, one per line."""

    def compute_distance(signature: Signature) -> int:
        return 2 * abs(len(signature.parameters) - len(arguments)) + len(
            find_mismatched_arguments(signature, arguments)
        )

    signatures = sorted(
        (signature for pattern in patterns for signature in parse_pattern(pattern)), key=compute_distance
    )
    lines = []
    for signature in signatures:
        parameters, _, result = signature.text.rpartition("->")
        lines.append(f"\n  {name}({parameters.strip()}) -> {result.strip()}")
    lines = list(dict.fromkeys(lines))
    heading = "the closest signatures are" if len(lines) > 1 else "its signature is"
    footer = f"\n  and {len(lines) - _MAX_SIGNATURES} more" if len(lines) > _MAX_SIGNATURES else ""
    return heading + "".join(lines[:_MAX_SIGNATURES]) + footer
