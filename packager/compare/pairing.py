"""Finds what in the new release stands for what in the old."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Pairing(Generic[T]):
    pairs: list[tuple[T, T]]
    removed: list[T]
    added: list[T]

    def rows(self) -> list[tuple[T | None, T | None]]:
        return [*self.pairs, *((old, None) for old in self.removed), *((None, new) for new in self.added)]


def pair_up(old: Iterable[T], new: Iterable[T], *keys: Callable[[T], Hashable]) -> Pairing[T]:
    """Pair by the first key, then what is left by the next, and so on. An ambiguous key pairs nothing."""
    pairs: list[tuple[T, T]] = []
    removed, added = dict(enumerate(old)), dict(enumerate(new))
    for key in keys:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, items in enumerate((removed, added)):
            for index, item in items.items():
                groups[key(item)][side].append(index)
        for olds, news in groups.values():
            if len(olds) == len(news) == 1:
                pairs.append((removed.pop(olds[0]), added.pop(news[0])))
    return Pairing(pairs, list(removed.values()), list(added.values()))
