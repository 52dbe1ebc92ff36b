"""The models that `fit --model` knows."""

from enfpde.baselines.dino import DINO
from enfpde.baselines.fno import FNO
from enfpde.training.anchored import ANCHORED
from enfpde.training.paper import PAPER

MODELS = {"anchored": ANCHORED, "paper": PAPER, "dino": DINO, "fno": FNO}
