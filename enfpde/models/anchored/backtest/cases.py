"""The cases of the back-test. Each hides later frames, whole stations, single readings, or gaps like the data's own."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.covariate_maps import CovariateFrames
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.distribution import Distribution
from enfpde.models.anchored.kriging.record import SPLITS, Indices, Record

LEADS = np.array([0, 1, 2, 4, 8, 16])  # in frames
HISTORIES = (1, 3)  # frames of readings
LONG_HISTORY = 12  # which is affordable only with few sensors
# The share of the places that each task reads. "gaps" hides the others in the last frame alone, and "new" treats them
# as places that the model has never had.
SHARES = {"all": 1.0, "gaps": 0.8, "new": 0.8, "some": 1 / 4, "few": 1 / 16}
MOST_SENSORS = {"gaps": 192, "new": 192, "some": 96, "few": 8}
READINGS = 12_000  # in all the cases of a task, which bounds the time of the back-test
CASES = (4, 30)  # the fewest and the most of a task
KRIGED_VALUES = 2**18  # in all the cases of a task whose dynamics start from a few sensors, and so krige whole frames
SCORED_POINTS = 64  # of each field in a case
SCORED_CLUSTERS = 8  # in which those lie, so that they share neighbourhoods
FILLING = "filling"  # the task that hides gaps like the data's own, and reads the frames on both sides
FILLED_POINTS = 256  # that are scored in each of its cases

Task = tuple[str, int]  # which places are read, and in how many frames
Mask = Bool[np.ndarray, "frames points"]


class BackTestCase(NamedTuple):
    task: Task
    fold: int
    observations: Observations
    leads: Leads
    at: Coordinates
    truth: Float[np.ndarray, "leads points channels"]  # NaN where it was read, or never measured
    sides: Int[np.ndarray, "leads points channels"]  # of the truth, as in `Observations`

    def truth_for(self, distribution: Distribution) -> Float[np.ndarray, "leads points channels"]:
        """Return the truth. One beyond a detection limit is taken to be as near to the forecast as it could be."""
        if not self.sides.any():
            return self.truth
        median = distribution.quantile(0.5)
        return np.where(self.sides * (median - self.truth) > 0, median, self.truth)

    def scores(self, distribution: Distribution) -> Iterator[tuple[tuple, np.ndarray]]:
        """Yield the CRPS of the present and of the future, each as rows of channels under the name of its task.

        From whole frames, the next frame is a task of its own. Its errors would vanish beside those of the late leads.
        """
        crps = np.nan_to_num(distribution.crps(self.truth_for(distribution)), nan=np.inf)
        crps[np.isnan(self.truth)] = np.nan
        yield (*self.task, "now"), crps[0]
        future = crps[1:]
        if len(future) and self.task[0] == "all":
            yield (*self.task, "next"), future[0]
            future = future[1:]
        if len(future):
            yield (*self.task, "ahead"), future.reshape(-1, crps.shape[-1])


def tasks_for(record: Record) -> list[Task]:
    if record.is_survey:
        return [(density, 1) for density in ("new", "some", "few", FILLING)]
    per_frame = record.known.sum() / len(record.times)
    either_side = int(np.clip(READINGS / CASES[1] / per_frame, 1, LONG_HISTORY))
    return [*product(SHARES, HISTORIES), ("some", LONG_HISTORY), ("few", LONG_HISTORY), (FILLING, 2 * either_side + 1)]


def draw_cases(record: Record, task: Task, frames: Indices, rng: np.random.Generator) -> list[BackTestCase]:
    """Draw cases that start at even distances among the frames. A survey has its one frame many times."""
    density, history = task
    per_frame = record.is_read.sum(axis=1).mean()
    sensors = min(SHARES.get(density, 1) * per_frame, MOST_SENSORS.get(density, np.inf))
    affordable = READINGS / (sensors * history * record.values.shape[2])
    if density in ("some", "few") and not record.is_survey:
        affordable = min(affordable, KRIGED_VALUES / (len(record.support) * record.values.shape[2]))
    count = int(np.clip(affordable, *CASES))
    if record.is_survey:
        starts = [0] * count
    else:
        needed = np.array([0] if density == FILLING else [1 - history, 1])
        usable = [frame for frame in frames if len(record.around(frame, needed)) == len(needed)]
        chosen = np.unique(((np.arange(count) + rng.random()) / count * len(usable)).astype(int))
        starts = [usable[index] for index in chosen] if usable else []
    draw = _filling_case if density == FILLING else _forecast_case
    cases = (draw(record, task, frame, rng) for frame in starts)
    return [case for case in cases if case is not None]


def _forecast_case(record: Record, task: Task, frame: int, rng: np.random.Generator) -> BackTestCase | None:
    density, history = task
    data = record.data
    past = record.around(frame, np.arange(1 - history, 1))
    future = record.around(frame, LEADS)
    if data.normaliser.forced:  # whose schedule comes from one split
        past, future = (frames[record.splits[frames] == record.splits[frame]] for frames in (past, future))
    read = record.is_read[past]
    scored = record.is_read[future]
    if density != "all":
        candidates = np.flatnonzero(read.any(axis=0))
        count = read[-1].sum()
        wanted = min(np.ceil(SHARES[density] * count), MOST_SENSORS[density]) / count
        if density in ("gaps", "new") and wanted < SHARES[density]:
            # For the present, a part of a large grid shows as much as the whole.
            apart = np.linalg.norm(record.places - record.places[rng.choice(candidates)], axis=1)
            within = apart <= np.quantile(apart[candidates], wanted / SHARES[density])
            read = read & within
            scored = scored[:1] & within
            future = future[:1]
            wanted = SHARES[density]
        hidden = rng.random(len(record.places)) >= wanted
        read[-1 if density == "gaps" else slice(None)] &= ~hidden
    if density == "new":
        scored = scored[:1]
        future = future[:1]
    scored[0] &= ~read[-1]
    if not (read[-1].any() and scored.any()):
        return None
    return _case(record, task, past, read, future, scored, _scored_points(record, scored, rng))


def _filling_case(record: Record, task: Task, frame: int, rng: np.random.Generator) -> BackTestCase | None:
    frames = record.around(frame, np.arange(task[1]) - task[1] // 2)
    if record.data.normaliser.forced:
        frames = frames[record.splits[frames] == record.splits[frame]]
    known = record.is_read[frames]
    now = int(np.searchsorted(frames, frame))
    hidden = _gaps_elsewhere(record, rng) if record.is_survey else _gaps_at_another_time(record, known, now, rng)
    scored = (known & hidden)[now : now + 1]
    read = known & ~hidden
    if not (scored.any() and read.any()):
        return None
    points = np.sort(rng.permutation(np.flatnonzero(scored))[:FILLED_POINTS])
    return _case(record, task, frames, read, frames[now : now + 1], scored, points)


def _gaps_at_another_time(record: Record, known: Mask, now: int, rng: np.random.Generator) -> Mask:
    """Return the gaps of some other frames, chosen by how many readings they would hide in the frame `now`."""
    candidates = rng.integers(len(record.times), size=CASES[1])
    hiding = np.sum(known[now] & ~record.is_read[candidates], axis=1)
    hiding *= hiding < known[now].sum()
    if not hiding.any():  # as where the record is whole, or its sensors move
        return rng.random(known.shape) > SHARES["gaps"]
    others = rng.choice(candidates, p=hiding / hiding.sum()) + np.arange(len(known)) - now
    return ~record.is_read[others % len(record.times)]


def _gaps_elsewhere(record: Record, rng: np.random.Generator) -> Mask:
    """Return which points of a survey would fall into its holes, were those shifted across the domain."""
    coordinates = record.coordinates
    extent = np.ptp(coordinates, axis=0) + 1e-30
    unit = (coordinates - coordinates.min(axis=0)) / extent
    tree = KDTree(unit)
    spacing = np.median(tree.query(unit[:: len(unit) // 1024 + 1], [2 * unit.shape[1] + 1])[0])
    return tree.query((unit + rng.random(unit.shape[1])) % 1)[0][None] > spacing


def _case(
    record: Record, task: Task, past: Indices, read: Mask, future: Indices, scored: Mask, points: Indices
) -> BackTestCase:
    """Return the case that is given what is `read` of some frames, and is `scored` in others at some `points`."""
    data = record.data
    frame = future[0]
    truth = np.where(scored[:, points, None], record.values[np.ix_(future, points)], np.nan)
    rows, sensors = np.nonzero(read)
    given = past[rows], sensors
    start = record.times[min(given[0][0], frame)]
    leads = record.times[future] - start
    split = data.dataset.splits[SPLITS[record.splits[frame]]]
    trajectory = int(record.trajectories[frame])
    conditions = split.conditions(trajectory)._replace(
        forcing=split.schedule(trajectory, start, record.times[max(future[-1], past[-1])]),
        covariates=CovariateFrames(record.coordinates[points], leads, record.covariates[np.ix_(future, points)]),
    )
    observations = Observations(
        coordinates=record.coordinates[sensors],
        values=record.values[given],
        weights=data.grid.fitting_weights[record.points[sensors]],
        leads=record.times[given[0]] - start,
        start=float(start),
        conditions=conditions,
        covariates=record.covariates[given],
        sides=None if record.sides is None else record.sides[given],
    )
    sides = np.zeros(truth.shape, int) if record.sides is None else record.sides[np.ix_(future, points)]
    return BackTestCase(task, int(record.fold_of[frame]), observations, leads, record.coordinates[points], truth, sides)


def _scored_points(record: Record, scored: np.ndarray, rng: np.random.Generator) -> Indices:
    """Choose some points for each lead. They lie in a few clusters, each of which takes one neighbourhood to answer."""
    centres = record.places[rng.choice(np.flatnonzero(scored.any(axis=0)), SCORED_CLUSTERS)]
    order = np.argsort(KDTree(centres).query(record.places)[0])
    return np.unique(np.concatenate([order[own[order]][:SCORED_POINTS] for own in scored]))
