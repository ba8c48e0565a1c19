"""What a builder knows of the contents of one buffer, for forwarding stores and removing dead ones."""

from dataclasses import dataclass

from stanlite.backends.native.ir.integer_ranges import get_affine_form
from stanlite.backends.native.ir.ops import IRRegion, Op


@dataclass(slots=True)
class KnownElement:
    """The known value of a buffer element, valid while `region` is open."""

    value: Op
    region: IRRegion
    unread_store: Op | None = None
    position: int = 0  # less the builder's count of removed stores, at most that of `unread_store`
    loaded: bool = False


class BufferContents:
    def __init__(self) -> None:
        # Indices with the same terms and different constants cannot alias.
        self._elements: dict[frozenset[tuple[Op, int]], dict[int, KnownElement]] = {}
        self._unread: list[KnownElement] = []

    def find_element(self, index: Op) -> KnownElement | None:
        constant, terms = get_affine_form(index)
        elements = self._elements.get(terms)
        return elements.get(constant) if elements else None

    def set_element(self, index: Op, element: KnownElement) -> None:
        constant, terms = get_affine_form(index)
        self._elements.setdefault(terms, {})[constant] = element
        if element.unread_store:
            self._unread.append(element)

    def invalidate_aliases(self, index: Op) -> None:
        constant, terms = get_affine_form(index)
        elements = self._elements.get(terms, {})
        elements.pop(constant, None)
        self._elements = {terms: elements}

    def mark_read(self) -> None:
        while self._unread:
            self._unread.pop().unread_store = None
