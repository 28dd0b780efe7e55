"""The one exception that users are meant to see, and pieces of its messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

_OPTION = re.compile("\ue000(\\w+)=(.*?)\ue001")


class PairtonError(ValueError):
    """Input that cannot be used. The message is one line and says what to do."""

    def __str__(self) -> str:
        return self._spelled(_as_keyword)

    def for_command_line(self) -> str:
        """The message, with ``--pt-min 30`` where Python has ``pt_min=30``."""
        return self._spelled(_as_flag)

    def about(self, source: object) -> PairtonError:
        """The same error, beginning with the name of the file that caused it."""
        if self.args[0].startswith(str(source)):
            return self
        return PairtonError(f"{source}: {self.args[0]}")

    def _spelled(self, spell: Callable[[str, str], str]) -> str:
        return _OPTION.sub(lambda match: spell(match[1], match[2]), self.args[0])


def option(name: str, value: object = "") -> str:
    """Stands for an option in a `PairtonError`, which spells it as its caller does."""
    return f"\ue000{name}={value}\ue001"


def _as_keyword(name: str, value: str) -> str:
    return f"{name}={value}" if value in ("", "True", "False") else f'{name}="{value}"'


def _as_flag(name: str, value: str) -> str:
    flag = name.replace("_", "-")
    return {"": f"--{flag}", "True": f"--{flag}", "False": f"--no-{flag}"}.get(
        value, f"--{flag} {value}"
    )


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for an error message, cut short if there are many."""
    items = [str(name) for name in names]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def first_line(error: BaseException) -> str:
    """What a library's exception says, without its further lines of context."""
    text = getattr(error, "strerror", None) or str(error)
    return text.strip().partition("\n")[0] or type(error).__name__
