"""The one exception that users are meant to see."""

from collections.abc import Iterable


class PairtonError(ValueError):
    """Input that cannot be used. The message is one line and says what to do."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for an error message, cut short if there are many."""
    items = [str(name) for name in names]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def first_line(error: BaseException) -> str:
    """What a library's exception says, without its further lines of context."""
    text = getattr(error, "strerror", None) or str(error)
    return text.strip().partition("\n")[0] or type(error).__name__
