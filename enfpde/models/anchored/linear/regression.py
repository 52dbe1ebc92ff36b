"""Learning the propagator: the kernel, then the modes' coupling and each point's own weights from what is left."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import softmax, stdtrit

from enfpde.data.observations import Frames
from enfpde.geometry.base import AbstractDomain
from enfpde.geometry.grid import Grid
from enfpde.inference.mean import harmonics
from enfpde.inference.model import Sizes
from enfpde.models.anchored.kriging.record import Indices
from enfpde.models.anchored.linear.coupling import Scores, couplings
from enfpde.models.anchored.linear.propagator import Lags, Responses, Weights, as_lags, convolve, with_maps
from enfpde.models.anchored.linear.ridge import cross_validated
from enfpde.models.anchored.linear.series import AnomalySeries

LAGS = 3  # frames at most, which show a change and how it is changing
ENOUGH_DEPTH = 0.7  # the share of the pairs of frames that must have so many lags
WORTH_A_LAG = 0.01  # the share of the error that a further frame must save
SURELY = 0.975  # the level of the t-test of that
ROUNDING = 1e-7  # of a square error
OFFSETS = 97  # of the kernel at most, which make a disc of radius 5½
FEATURES = 800  # of its regression at most, whose cost grows with their square
RADIUS = {1: 16, 2: 6, 3: 6}  # of the offsets that are looked at, by the number of axes
ROWS = 12_000  # in each fold, that the kernel learns from
KERNEL_RIDGES = 10.0 ** np.arange(-5, 3)
OWN_RIDGES = (0.1, 0.3, 1, 3, 10, 1e6)  # among which the folds choose. The last leaves a point no weights of its own.
OWN_HARMONICS = 5  # in which a point's own weights may follow the cycle
NEAR_ENOUGH = 0.02  # candidates whose errors differ by this share have weights in the ratio of e
BATCH = 32  # to which frames are padded, so that few programs are compiled

Kernels = Float[np.ndarray, "folds+1 offsets lags inputs channels"]


class RegressionRows(NamedTuple):
    inputs: Float[np.ndarray, "rows offsets lags inputs"]
    outputs: Float[np.ndarray, "rows channels"]


class Learned(NamedTuple):
    weights: Weights  # each with a row for every fold, and one for all
    errors: Float[np.ndarray, " folds"]  # of one step, on each fold while it was not seen


def clearly_smaller(errors: Float[np.ndarray, " folds"], others: Float[np.ndarray, " folds"]) -> bool:
    """Return whether mean square errors are smaller than the others by more than chance, and enough to matter."""
    gains = np.log((others + ROUNDING) / (errors + ROUNDING))
    if (freedom := len(gains) - 1) < 1:
        return False
    return gains.mean() > max(WORTH_A_LAG, stdtrit(freedom, SURELY) * gains.std() / freedom**0.5)


def offsets_of(grid: Grid, sizes: Sizes) -> Int[np.ndarray, "offsets axes"]:
    """Return the kernel's offsets in steps of the grid, nearest first and in whole shells."""
    reach = RADIUS[len(grid.axes)]
    channels = sizes.channels + sizes.static
    lattice = np.array(list(product(range(-reach, reach + 1), repeat=len(grid.axes))))
    squares = np.sum(lattice**2, axis=1)
    beyond = np.sort(squares)[
        max(min(OFFSETS, FEATURES // (LAGS * channels), len(grid.coordinates), len(lattice) - 1), 1)
    ]
    return lattice[np.argsort(squares, kind="stable")][: np.sum(squares < beyond)]


def nearest_to(
    offsets: np.ndarray, grid: Grid, domain: AbstractDomain, series: AnomalySeries
) -> Int[np.ndarray, "offsets _"]:
    """Return the point nearest to each offset from each point, so that one kernel serves grids, masks and stations."""
    steps = np.array([np.median(np.diff(grid.edges(axis))) for axis in grid.axes])
    tree = KDTree(series.places)
    moved = (domain.places(grid.coordinates[series.support] + steps * offset) for offset in offsets[1:])
    return np.array([np.arange(len(series.places)), *(tree.query(places)[1] for places in moved)], np.int32)


@dataclass
class Regression:
    series: AnomalySeries
    offsets: Int[np.ndarray, "offsets axes"]
    near: Int[np.ndarray, "offsets points"]

    def orders(self, earlier: np.ndarray | None) -> list[Learned]:
        """Fit from one frame, from two and so on, while more help. An `earlier` model's kernels are candidates too."""
        orders: list[Learned] = []
        for order in range(1, self._lags + 1):
            known = () if earlier is None or len(earlier) < order else [earlier[order - 1, :, :order]]
            learned = self._learned(order, *known)
            if orders and not clearly_smaller(learned.errors, orders[-1].errors):
                break
            orders.append(learned)
        return orders

    def responses(self, fold: int, lags: int) -> Responses:
        inputs, output = self._responses[fold]
        return Responses(inputs[:, :lags], output)

    @cached_property
    def _lags(self) -> int:
        counts = np.array([np.sum(self.series.depth >= lags) for lags in range(1, LAGS + 1)])
        return int(np.sum(counts >= ENOUGH_DEPTH * counts[0]))

    @cached_property
    def _targets(self) -> list[Indices]:
        return [own[self.series.depth[own] >= self._lags] for own in self.series.folds]

    def _whole_inputs(self, fold: int, targets: Indices, order: int) -> Lags:
        lags = as_lags(np.moveaxis(self.series.frames(fold, targets - 1 - np.arange(order)[:, None]), 1, -1))
        return with_maps(lags, self.series.driving(targets).maps)

    def _inputs(self, fold: int, targets: Indices, order: int) -> Lags:
        """Return what the forcing numbers leave unexplained of the inputs, as `_outputs` does of the outputs."""
        inputs = self._whole_inputs(fold, targets, order)
        responses = self._responses[fold].inputs[:, :order]
        return inputs - np.tensordot(responses, self.series.numbers[targets], (3, 1)) if responses.size else inputs

    def _outputs(self, fold: int, targets: Indices) -> Frames:
        explained = np.tensordot(self.series.numbers[targets], self._responses[fold].output, (1, 2))
        return self.series.frames(fold, targets) - explained

    @cached_property
    def _responses(self) -> list[Responses]:
        """The responses to the forcing numbers: without each fold, and then from all folds."""
        series = self.series
        found = []
        _, points, channels = series.anomalies.shape
        maps = series.maps.shape[2]
        count = series.numbers.shape[1]
        for fold in range(len(self._targets) + 1):
            shapes = (points, self._lags, channels + maps, count), (points, channels, count)
            found.append(Responses(*(np.zeros(shape, np.float32) for shape in shapes)))
            others = [targets for other, targets in enumerate(self._targets) if other != fold and count]
            seen = series.numbers[np.concatenate([np.zeros(0, int), *others])].astype(float)
            precision = np.linalg.pinv(seen.T @ seen, 1e-8)
            for targets in others:
                shares = (series.numbers[targets] @ precision).astype(np.float32)
                found[-1].inputs[:] += np.tensordot(self._whole_inputs(fold, targets, self._lags), shares, 1)
                found[-1].output[:] += np.tensordot(series.frames(fold, targets), shares, (0, 0))
        return found

    @cached_property
    def _rows(self) -> list[RegressionRows]:
        """Some points of each fold's frames, drawn by their areas."""
        series = self.series
        rng = np.random.default_rng(0)
        rows = []
        for fold, targets in enumerate(self._targets):
            chances = (series.known[targets].any(axis=2) * series.areas).ravel().astype(float)
            drawn = np.flatnonzero(rng.random(len(chances)) * chances.sum() < ROWS * chances)
            frames, points = np.divmod(drawn, len(series.areas))
            inputs = self._inputs(fold, targets, self._lags)[self.near.T[points], :, :, frames[:, None]]
            rows.append(RegressionRows(inputs, self._outputs(fold, targets)[frames, points]))
        return rows

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray]:
        flat = [(inputs.reshape(len(inputs), np.prod(inputs.shape[1:])).astype(float), y) for inputs, y in self._rows]
        return np.array([x.T @ x for x, _ in flat]), np.array([x.T @ y for x, y in flat])

    def _kernel(self, order: int, reach: int) -> Kernels:
        """Fit kernels on so many lags and offsets. The penalty grows with distance."""
        grams, products = self._sums
        shape = self._rows[0][0].shape[1:]
        offsets, lags, inputs = np.indices(shape).reshape(3, -1)
        channels = products.shape[-1]
        used = np.flatnonzero((lags < np.where(inputs < channels, order, 1)) & (offsets < reach))
        squares = np.sum(self.offsets**2, axis=1)[offsets[used]] / 4
        scale = np.diagonal(grams.sum(axis=0))[used]
        floor = 1e-8 * scale.max() * (inputs[used] >= channels)  # for a map that the numbers explain wholly
        penalties = (floor + scale * (1e-8 + ridge * squares**power) for ridge in KERNEL_RIDGES for power in (1, 2))
        fit = cross_validated(grams[:, used[:, None], used], products[:, used], penalties)
        kernels = np.zeros((len(fit.weights), len(offsets), channels), np.float32)
        kernels[:, used] = fit.weights
        return kernels.reshape(len(kernels), *shape, channels)[:, :, :order]

    def _learned(self, order: int, *earlier: np.ndarray) -> Learned:
        """Fit one order.

        A kernel can take what the modes would do better, so several are tried, and the good ones averaged.
        """
        series = self.series
        wide = self._kernel(order, len(self.near))
        kinds = np.stack([wide, self._kernel(order, 1), *(np.broadcast_to(each, wide.shape) for each in earlier)])
        blends = np.vstack([np.eye(len(kinds)), np.eye(1, len(kinds)) / 2, np.zeros(len(kinds))]).astype(np.float32)

        # Of the truth and each kernel's forecast: their products, those beyond the modes, and their projections.
        products, outer = np.zeros((2, len(kinds) + 1, len(kinds) + 1))
        projections = []
        scores = []
        for fold, targets in enumerate(self._targets):
            inputs = self._inputs(fold, targets, order)
            parts = np.stack([self._outputs(fold, targets), *(self._convolved(each[fold], inputs) for each in kinds)])
            projections.append(series.projected(parts))
            scores.append(series.projected(inputs[:, :, : parts.shape[-1]].transpose(3, 1, 0, 2)))
            own = _products(np.sqrt(series.areas)[:, None] * parts)
            products += own
            outer += own - _products(projections[-1] @ series.spectra[fold][1])
        signs = np.hstack([np.ones((len(blends), 1), np.float32), -blends])
        fits = couplings(series, scores, [np.tensordot(signs, each, 1) for each in projections])
        errors = np.sum(signs @ products * signs, axis=1) + [fit.change for fit in fits]
        errors = np.maximum(errors, 1e-9 * products[0, 0] + 1e-30)
        shares = softmax(-errors / errors.min() / NEAR_ENOUGH).astype(np.float32)

        blend = shares @ blends
        coupling = np.tensordot(shares, [fit.weights for fit in fits], 1)
        beyond = np.clip(blend @ outer[1:, 0] / (abs(blend @ outer[1:, 1:] @ blend) + 1e-30), 0, 1)
        weights = Weights(np.tensordot(blend, kinds, 1), coupling, None, np.full(len(wide), beyond, np.float32))
        return self._with_own(weights, scores)

    def _with_own(self, weights: Weights, scores: list[Scores]) -> Learned:
        series = self.series
        order = weights.coupling.shape[1]
        count = min(OWN_HARMONICS, max(series.phases, 1))
        grams = []
        products = []
        sums = []
        for fold, (targets, kernel, coupling, beyond) in enumerate(
            zip(self._targets, weights.kernel, weights.coupling, weights.beyond, strict=False)
        ):
            inputs = self._inputs(fold, targets, order)
            directions = series.spectra[fold][1]
            moved = self._convolved(kernel, inputs)
            inputs = inputs[:, :, : kernel.shape[-1]]
            later = (1 - beyond) * series.projected(moved) @ directions
            later += np.tensordot(scores[fold] @ directions, coupling, 2)
            forecast = beyond * moved + np.tensordot(later, series.modes(fold), (1, 2))
            roots = np.moveaxis(series.known[targets] * np.sqrt(series.areas)[:, None], 0, -1)
            left = roots * np.moveaxis(self._outputs(fold, targets) - forecast, 0, -1)
            waves = harmonics(series.turns[targets], count).T.astype(np.float32)
            features = (inputs.swapaxes(1, 2) * roots[:, :, None])[:, :, :, None] * waves
            features = features.reshape(*left.shape[:2], order * count, len(targets))
            grams.append(features @ features.mT)
            products.append(features @ left[..., None])
            sums.append([np.sum(each**2, dtype=float) for each in (left, roots)])
        scale = np.diagonal(np.sum(grams, axis=0).mean(axis=(0, 1)))
        squares, totals = np.transpose(sums)
        fit = cross_validated(np.array(grams), np.array(products), (ridge * scale for ridge in OWN_RIDGES))
        own = fit.weights.reshape(*fit.weights.shape[:3], order, count).swapaxes(2, 3).astype(np.float32)
        return Learned(weights._replace(own=own), np.maximum(squares + fit.changes, 0)[totals > 0] / totals[totals > 0])

    def _convolved(self, kernel: np.ndarray, inputs: Lags) -> Frames:
        if not kernel[1:].any() or not inputs.size:
            return np.einsum("lcd,plcb->bpd", kernel[0], inputs)
        padded = np.pad(inputs, [(0, 0)] * 3 + [(0, -inputs.shape[-1] % BATCH)])
        batches = [convolve(kernel, self.near, batch) for batch in np.split(padded, padded.shape[-1] // BATCH, axis=-1)]
        return np.moveaxis(np.concatenate(batches, axis=-1)[..., : inputs.shape[-1]], -1, 0)


def _products(parts: Float[np.ndarray, "parts *rest"]) -> Float[np.ndarray, "parts parts"]:
    flat = parts.reshape(len(parts), parts[0].size).astype(float)
    return flat @ flat.T
