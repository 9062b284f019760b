"""The base of every model that users fill in, and its error messages."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from fedweave_core.errors import SettingsError, suggest


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


Int = Annotated[int, BeforeValidator(_refuse_bool)]
Float = Annotated[float, BeforeValidator(_refuse_bool)]


def setting_name(key: object) -> str:
    """The one spelling of a key: `Missing_Rate` is `missing-rate`."""
    return str(key).strip().lower().replace("_", "-")


class Schema(BaseModel):
    """Immutable, with kebab-case keys. An unknown key is refused with the nearest valid one."""

    model_config = ConfigDict(
        alias_generator=setting_name,
        populate_by_name=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        fields = {setting_name(name): field for name, field in cls.model_fields.items()}
        values = {}
        for typed, value in raw.items():
            key = setting_name(typed)
            if key not in fields:
                raise ValueError(f"Unknown setting '{typed}'. {suggest(key, fields)}")
            if isinstance(value, str) and value.lower() in _choices(fields[key].annotation):
                value = value.lower()
            values[key] = value
        return values

    @classmethod
    def parse(cls, raw: Mapping[str, Any], source: str = "") -> Self:
        """Validate `raw`, or raise a SettingsError that names `source` and each bad setting."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            problems = "\n".join(_explain(detail) for detail in error.errors())
            raise SettingsError(f"{source}: {problems}" if source else problems) from None

    def plain(self) -> dict[str, Any]:
        """The values as users write them, ready for JSON or YAML."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def _choices(annotation: Any) -> list[str]:
    options = get_args(annotation)
    return [o for o in options if isinstance(o, str)] + [c for o in options for c in _choices(o)]


def _explain(detail: ErrorDetails) -> str:
    where = ".".join(str(part) for part in detail["loc"])
    if detail["type"] == "value_error":
        reason = detail["msg"].removeprefix("Value error, ")
        return f"Setting '{where}': {reason}" if where else reason
    if detail["type"] == "missing":
        return f"Setting '{where}' is required."
    reason = f"Setting '{where}': {detail['msg'].lower()}, not {detail['input']!r:.80}."
    if detail["type"] == "literal_error":
        valid = detail["ctx"]["expected"].split("'")[1::2]
        reason += f" {suggest(str(detail['input']), valid)}"
    return reason
