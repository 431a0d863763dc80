"""The base of every typed section that users write, and the wording of its errors."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from .errors import UserError, unknown

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A section of an experiment or robot file. The docstring under a field documents its key."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        ser_json_inf_nan="constants",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type_it(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, str) and get_origin(annotation) is Literal:
            return value.strip().lower()
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError(f"true or false makes no sense here (got {value!r})")
        if value is None and isinstance(annotation, type) and issubclass(annotation, Settings):
            return {}
        return {} if value is None and get_origin(annotation) is dict else value


S = TypeVar("S", bound=Settings)


def parse(schema: type[S], data: Any, section: str = "") -> S:
    """Validate `data`, or raise a `UserError` that names each bad key by its dotted path."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, so unknown keys come first.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines = dict.fromkeys(_describe(schema, fault, section) for fault in faults)
        raise UserError("\n".join(lines)) from None


def _describe(schema: type[Settings], fault: Mapping[str, Any], section: str) -> str:
    path = [str(part) for part in ((section,) if section else ()) + fault["loc"]]
    key = ".".join(path)
    if fault["type"] == "extra_forbidden":
        siblings = _section_at(schema, fault["loc"][:-1]).model_fields
        return str(unknown("key", key, (".".join([*path[:-1], name]) for name in siblings)))
    if fault["type"] == "missing":
        return f"{key}: this is required"
    if fault["type"] == "value_error":
        cause = fault["ctx"]["error"]
        return str(cause) if isinstance(cause, UserError) or not key else f"{key}: {cause}"
    message = "Input should be a block of keys" if fault["type"] == "model_type" else fault["msg"]
    return f"{key}: {message.removeprefix('Input ')} (got {fault['input']!r:.80})"


def _section_at(schema: type[Settings], path: tuple[Any, ...]) -> type[Settings]:
    for part in path:
        if part in schema.model_fields:
            schema = section_in(schema.model_fields[part].annotation) or schema
    return schema


def section_in(annotation: Any) -> type[Settings] | None:
    """The section that a field's type holds, inside any optional, list or mapping."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)
