"""The covariates of a dataset that never change, which a run keeps so that a forecast need not be given them."""

import numpy as np

from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.dataset import Dataset
from enfpde.data.store import SPLITS, read_maps


def fixed_covariates(dataset: Dataset) -> list[CovariateMap]:
    """Return their maps at the dataset's points, and then on any grids that they were imported on."""
    layout = dataset.layout
    maps = []
    if not layout.moving:
        # Test counts too: a covariate is known wherever a value is wanted, so this tells the fit nothing.
        lowest, highest = np.full((2, len(layout.grid.coordinates), len(layout.covariates)), np.nan)
        for split in (dataset.splits[name] for name in SPLITS):
            for index in range(len(split)):
                for block in split.variable_blocks(index, layout.covariates):
                    lowest = np.fmin(lowest, np.fmin.reduce(block))
                    highest = np.fmax(highest, np.fmax.reduce(block))
        for name, low, high in zip(layout.covariates, lowest.T, highest.T, strict=True):
            if not np.any(high > low):
                is_category = name in dataset.settings.get("categories", {})
                is_dense = layout.grid.cells is not None
                maps.append(CovariateMap.fixed(name, layout.grid, low, is_category=is_category, is_dense=is_dense))
    conversions = dataset.view.conversions
    for each in read_maps(dataset.path):
        values = conversions[each.name](each.read(0)) if each.name in conversions else each.read(0)
        maps.append(each.with_values(values))
    return maps
