"""The models that `fit --model` knows."""

from enfpde.models.anchored.choice import ANCHORED
from enfpde.models.cnode.model import CNODE
from enfpde.models.dino.training import DINO
from enfpde.models.fno.model import FNO
from enfpde.models.gfno.model import GFNO
from enfpde.models.paper.training import PAPER
from enfpde.models.transolver.model import TRANSOLVER

MODELS = {
    "anchored": ANCHORED,
    "paper": PAPER,
    "dino": DINO,
    "fno": FNO,
    "gfno": GFNO,
    "cnode": CNODE,
    "transolver": TRANSOLVER,
}
