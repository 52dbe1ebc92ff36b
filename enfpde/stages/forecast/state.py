"""A belief in a file, from which the next forecast goes on. docs/formats.md describes it."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np

from enfpde.data.clock import Clock
from enfpde.errors import DamageError, InputError
from enfpde.inference.filtering import CoreForecaster, State
from enfpde.inference.sensors import Sensors
from enfpde.models.contents import STATISTICS, Contents
from enfpde.settings import Tree
from enfpde.training.checkpoints import opened, restored, save_leaves
from enfpde.workspace.migrations import FORMAT_VERSION


class SavedState(NamedTuple):
    state: State
    time: float
    clock: Clock | None  # of the readings, or None if they had no time
    parameters: dict[str, float]
    signed_longitudes: bool

    @classmethod
    def read(cls, path: Path, contents: Contents) -> Self:
        about, arrays = _read(path)
        if about["run_digest"] != _digest(contents):
            raise InputError(
                f"{path} was saved by {'an earlier fit of ' * (about['run'] == contents.run.name)}{about['run']}, and "
                f"means nothing to {contents.run.name}. Start again from the readings, without --state."
            )
        like = _blank(contents)
        try:
            state = restored(arrays, {"state": like})["state"]
            jax.tree.map(lambda stored, own: np.reshape(stored, own.shape), state.belief, like.belief)
        except (KeyError, TypeError, ValueError):
            raise _no_state(path) from None
        clock = about["clock"] and Clock(*about["clock"])
        return cls(state, about["time"], clock, about["parameters"], about["signed_longitudes"])

    def write(self, path: Path, contents: Contents) -> None:
        about = {"format_version": FORMAT_VERSION, "run": contents.run.name, "run_digest": _digest(contents)}
        about |= {key: value for key, value in self._asdict().items() if key != "state"}
        save_leaves(path, {"about": np.array(json.dumps(about, default=float)), "state": self.state})

    def time_on(self, clock: Clock | None) -> float:
        """That of new readings."""
        if self.clock is None or clock is None:
            lacking = "These have" if clock is None else "Those that it was saved from had"
            raise InputError(f"Readings that go on from a state need their times. {lacking} none: add a time column.")
        if bool(self.clock.epoch) != bool(clock.epoch):
            raise InputError(
                f"The state's time is {self.clock.span(np.array([self.time]))}. Give the readings' times in that way."
            )
        return float(clock.converted(np.array([self.time]), self.clock)[0])


def require_replaceable(path: Path, contents: Contents, overwrite: bool) -> None:
    """Only a state of this run is replaced unasked."""
    if path.exists() and not overwrite:
        try:
            is_own = _read(path)[0]["run_digest"] == _digest(contents)
        except InputError:
            is_own = False
        if not is_own:
            raise InputError(f"{path} is no state of {contents.run.name}. Choose another name, or pass --overwrite.")


def _read(path: Path) -> tuple[Tree, dict[str, np.ndarray]]:
    if not path.is_file():
        raise InputError(f"There is no state {path}. The first forecast goes without --state, and saves one.")
    try:
        with opened(path) as stored:
            about, arrays = json.loads(str(stored["about"])), dict(stored)
            version, _ = int(about["format_version"]), about["run_digest"]
    except DamageError:
        raise _no_state(path) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this enfpde reads {FORMAT_VERSION}. Upgrade it.")
    return about, arrays


def _no_state(path: Path) -> DamageError:
    return DamageError(f"{path} is no saved state, or is damaged. Start again from the readings, without --state.")


def _blank(contents: Contents) -> State:
    forecaster = contents.forecaster
    assert isinstance(forecaster, CoreForecaster)
    return State(forecaster.core.prior_under(contents.usual_conditions, 0.0), Sensors.none(len(contents.lift.channels)))


def _digest(contents: Contents) -> str:
    """A copy of a run's folder is the same run."""
    digest = hashlib.sha256()
    for path in (contents.run.weights, contents.run.path / STATISTICS):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
