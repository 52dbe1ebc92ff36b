"""Simple forecasters that every report shows beside the model."""

from enfpde.baselines.base import AbstractBaseline
from enfpde.baselines.climatology import Climatology
from enfpde.baselines.damped_persistence import DampedPersistence
from enfpde.baselines.dmd import Dmd
from enfpde.baselines.kriging import DampedKriging
from enfpde.baselines.lim import LinearInverseModel
from enfpde.baselines.persistence import Persistence
from enfpde.baselines.regression import LinearRegression

BASELINES: dict[str, type[AbstractBaseline]] = {
    "persistence": Persistence,
    "climatology": Climatology,
    "damped-persistence": DampedPersistence,
    "dmd": Dmd,
    "lim": LinearInverseModel,
    "kriging": DampedKriging,
    "linear-regression": LinearRegression,
}
