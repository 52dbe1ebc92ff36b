"""The JSON files of a run, each checked as it is read."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from enfpde.configuration.settings import Tree
from enfpde.messages.errors import InputError
from enfpde.workspace.migrations import FORMAT_VERSION, migrate
from enfpde.workspace.staging import read_json, write_json

SEAL = "checksum"


class Check(TypedDict):
    phase: str
    step: int
    steps: int


class Cost(TypedDict):
    seconds: float
    megabytes: int


class _Clock(TypedDict):
    time_unit: str
    epoch: str | None
    calendar: str | None


class _About(TypedDict):
    name: str
    path: str
    fingerprint: dict[str, str]
    geometry: str
    axes: list[str]
    mesh: bool
    fields: Annotated[dict[str, str], Field(min_length=1)]
    parameters: list[str]
    static: list[str]
    clock: _Clock
    frame_interval: Annotated[float, Field(gt=0)]
    horizon: int
    signed_longitudes: bool


class _Fit(TypedDict):
    model: str
    symmetry: str
    anomalies: bool
    bounds: dict[str, dict[str, float | None]]


class _Record(TypedDict):
    """Format version 1 has no checksum, so its form is all that can be checked."""

    rank: int
    form: str | None
    fit: _Fit
    dataset: _About
    baselines: list[str]


def write_record(run: Path, record: Tree) -> None:
    write_json(run / "run.json", record | {SEAL: _record_digest(record)})


def read_record(run: Path) -> Tree:
    """Return a run's record in the present format.

    Raise `ValueError` or `LookupError` if it is not as it was written.
    """
    stored = json.loads((run / "run.json").read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run} was written by a newer enfpde. Upgrade enfpde to open it.")
    try:
        TypeAdapter(_Record).validate_python(record := migrate(stored, run / "weights.npz"), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc']))} in run.json: {fault['msg'].lower()}") from None
    if (stored["format_version"] > 1 or SEAL in stored) and stored.get(SEAL) != _record_digest(stored):
        raise ValueError("run.json has been changed")
    return record


def write_sealed(path: Path, content: Tree) -> None:
    write_json(path, content | {SEAL: _digest(content)})


def read_sealed(path: Path) -> Tree:
    """Return a record of work that can be done again. It is empty if the file has been changed."""
    content = read_json(path, {})
    return content if content.pop(SEAL, None) == _digest(content) else {}


def read_checked(path: Path, form: Any, otherwise: Any) -> Any:
    """Do as `read_json`, for a record that must have a `form`."""
    try:
        TypeAdapter(form).validate_python(content := read_json(path, otherwise), strict=True)
    except ValidationError:
        return otherwise
    return content


def _record_digest(record: Tree) -> str:
    """Return a digest of a record without its rank and its dataset's path, which only say where a run stands."""
    return _digest(record | {SEAL: None, "rank": None, "dataset": record["dataset"] | {"path": None}})


def _digest(content: Tree) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
