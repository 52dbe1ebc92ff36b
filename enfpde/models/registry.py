"""The models that `fit --model` knows."""

from enfpde.models.anchored.training import ANCHORED
from enfpde.models.dino.model import DINO
from enfpde.models.fno.model import FNO
from enfpde.models.paper.training import PAPER

MODELS = {"anchored": ANCHORED, "paper": PAPER, "dino": DINO, "fno": FNO}
