"""Typed, frozen settings, and the nested dictionaries they are made from."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

Tree = dict[str, Any]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, section: str) -> Self:
        """Validate `values`, naming any fault by its dotted key under `section`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                key = ".".join([section, *map(str, fault["loc"])])
                if fault["type"] == "value_error":
                    faults.append(f"{key}: {fault['ctx']['error']}")
                elif fault["type"] == "missing":
                    faults.append(f"{key} is not set.")
                else:
                    faults.append(f"{key} = {fault['input']!r}: {fault['msg']}.")
            raise InputError("\n".join(faults)) from None

    @model_validator(mode="before")
    @classmethod
    def _completed(cls, values: Any) -> Any:
        """Complete a table that is given in part with the rest of its default."""
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(str(unknown("key", key, cls.model_fields)))
        defaults = {key: cls.model_fields[key].default for key in values}
        return merge({key: each.model_dump() for key, each in defaults.items() if isinstance(each, Settings)}, values)


def merge(*layers: Mapping[str, Any]) -> Tree:
    """Later layers win, key by key at every depth."""
    merged: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if nested else value
    return merged


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    flat: Tree = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


def require_same(what: str, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to continue stored work under other settings."""
    old = flatten(stored)
    new = flatten(wanted)
    differences = [
        f"  {key}: it has {old.get(key)!r}, you asked for {new.get(key)!r}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if differences:
        remedy = f"Choose another {Option.NAME}, or discard it with {Option.OVERWRITE}."
        raise InputError("\n".join([f"{what} exists with other settings:", *differences, remedy]))
