"""The models that `fit --model` knows."""

from enfpde.models.anchored.choice import ANCHORED
from enfpde.models.dino.training import DINO
from enfpde.models.fno.training import FNO
from enfpde.models.paper.training import PAPER

MODELS = {"anchored": ANCHORED, "paper": PAPER, "dino": DINO, "fno": FNO}
