"""The designs of a steady study and their fields, as its forms learn from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from enfpde.models.anchored.steady.forecaster import Design
from enfpde.models.data import TrainingData

Case = tuple[str, int]  # a design's split, and its number there


@dataclass(frozen=True)
class Study:
    data: TrainingData

    def cases(self, *splits: str) -> list[Case]:
        return [(split, index) for split in splits for index in range(self.data.count(split))]

    def designs(self, cases: Sequence[Case]) -> Design:
        """Return the designs of some cases, stacked."""
        splits = self.data.dataset.splits
        designs = [Design.of(splits[split].conditions(index), self.data.normaliser) for split, index in cases]
        return Design(*map(np.stack, zip(*designs, strict=True)))

    def fields(self, cases: Sequence[Case]) -> Float[np.ndarray, "designs points channels"]:
        """Return the fields of some cases on the support, divided by their spread, with NaN in the gaps."""
        splits = self.data.dataset.splits
        fields = np.concatenate([splits[split].read(index)[:, self.data.support] for split, index in cases])
        return fields / self.data.normaliser.scaling.spread.astype(np.float32)
