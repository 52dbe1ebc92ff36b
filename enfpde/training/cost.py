"""What a fit costs in time and memory."""

import time
from pathlib import Path

import psutil
from loky import cpu_count

from enfpde.training.devices import describe_device
from enfpde.workspace.records import Cost, read_checked
from enfpde.workspace.staging import write_json


class Meter:
    """Time adds up over the attempts of an interrupted fit. Memory is the most that was resident at a reading."""

    def __init__(self, path: Path) -> None:
        earlier = read_checked(path, Cost, {})
        self._path = path
        self._megabytes = earlier.get("megabytes", 0)
        self._started = time.monotonic() - earlier.get("seconds", 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def read(self) -> None:
        self._megabytes = max(self._megabytes, psutil.Process().memory_info().rss // 10**6)
        cost = {"seconds": round(self.seconds, 1), "megabytes": self._megabytes}
        write_json(self._path, cost | {"device": describe_device(), "cores": cpu_count()})
