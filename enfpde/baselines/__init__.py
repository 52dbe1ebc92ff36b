"""Simple forecasters that every report shows beside the model."""

from collections.abc import Callable

from enfpde.baselines.base import Knowledge
from enfpde.baselines.climatology import Climatology
from enfpde.baselines.persistence import Persistence
from enfpde.forecaster import Forecaster

BASELINES: dict[str, Callable[[Knowledge], Forecaster]] = {
    "persistence": Persistence,
    "climatology": Climatology,
}
