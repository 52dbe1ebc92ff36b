"""A run's training curves: in its log.json, and for TensorBoard if tensorboardX is installed."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from enfpde.training.program import Log, TrainingState
from enfpde.workspace.records import Check, read_checked
from enfpde.workspace.staging import write_json

CURVES = ("train_mse", "val_mse")


@contextmanager
def curves(folder: Path, phase: str) -> Iterator[Callable[[TrainingState, Log], None]]:
    """Yield a function that adds the checks of one dispatch to the run's log, and to TensorBoard's if that is there."""
    stack = ExitStack()
    events = cache(lambda: stack.enter_context(closing(_event_file(folder / "tensorboard"))))

    def record(state: TrainingState, log: Log) -> None:
        checks = []
        for step, errors in zip(state.checks.tolist(), log.tolist(), strict=True):
            if np.isfinite(errors).all():
                figures = dict(zip(CURVES, errors, strict=True))
                checks.append({"phase": phase, "step": step, "steps": int(state.steps), **figures})
        # A kill between the log and the checkpoint makes checks run twice.
        earlier = read_checked(folder / "log.json", list[Check], [])
        entries = {(entry["phase"], entry["step"]): entry for entry in earlier + checks}
        write_json(folder / "log.json", list(entries.values()))
        if find_spec("tensorboardX"):
            for check in checks:
                events().write(_event(check))
                events().flush()

    with stack:
        yield record


def _event_file(folder: Path) -> Any:
    """Open a file of TensorBoard events.

    A `SummaryWriter` would write late, and put the host's name into a folder that people share.
    """
    from tensorboardX.record_writer import RecordWriter

    folder.mkdir(exist_ok=True)
    return RecordWriter(str(folder.absolute() / f"events.out.tfevents.{time.time():.3f}"))


def _event(check: dict[str, Any]) -> bytes:
    from tensorboardX.proto.event_pb2 import Event

    values = [{"tag": f"{check['phase']}/{curve}", "simple_value": check[curve]} for curve in CURVES]
    return Event(wall_time=time.time(), step=check["step"], summary={"value": values}).SerializeToString()
