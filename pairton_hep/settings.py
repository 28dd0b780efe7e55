"""The base of all settings: frozen, with unknown keys refused."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pairton_hep.errors import PairtonError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate what a user gave; a mistake raises an error that names its key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise PairtonError("; ".join(map(_describe, error.errors()[:3]))) from None

    def updated(self, **changes: Any) -> Self:
        """A copy with those of the changes that are not None."""
        return self.parse(self.model_dump() | {k: v for k, v in changes.items() if v is not None})


def _describe(problem: Any) -> str:
    message = {
        "extra_forbidden": "unknown key",
        "missing": "this key is required",
        "string_pattern_mismatch": "use only letters, digits, _ and -",
        "tuple_type": "should be a list, in square brackets",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    key = ".".join(map(str, problem["loc"]))
    return f"{key}: {message}" if key else message
