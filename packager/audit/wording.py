"""Lists as the findings word them."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 5, last: str = "and") -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    words = [str(item) for item in dict.fromkeys(items)]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)
