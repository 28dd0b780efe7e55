"""The base of all settings: frozen, with unknown keys refused."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pairton_hep.common.errors import PairtonError, option


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    keys_are_options: ClassVar[bool] = False
    """Whether users give these as options or keywords, not as the keys of a file."""

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate what a user gave; a mistake raises an error that names its key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise PairtonError("; ".join(map(cls._describe, error.errors()[:3]))) from None

    def updated(self, **changes: Any) -> Self:
        """A copy with those of the changes that are not None."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.parse(fields | {k: v for k, v in changes.items() if v is not None})

    @classmethod
    def _describe(cls, problem: Any) -> str:
        cause = problem.get("ctx", {}).get("error")
        message = {
            "extra_forbidden": "unknown option" if cls.keys_are_options else "unknown key",
            "missing": "this key is required",
            "string_pattern_mismatch": "use only letters, digits, _ and -",
            "tuple_type": "should be a list, in square brackets",
        }.get(problem["type"], cause.args[0] if cause else problem["msg"])
        if not problem["loc"]:
            return message
        if cls.keys_are_options:
            return f"{option(problem['loc'][0])}: {message}"
        return f"{'.'.join(map(str, problem['loc']))}: {message}"
