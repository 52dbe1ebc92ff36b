"""What a fitted model has learned, in the user's units: its form, its covariance, its covariates and its sensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.data.observations import Observations
from enfpde.data.units import labelled
from enfpde.geometry.flat_map import EARTH_RADIUS, is_geographic
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import place_numbers
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.gaussian_process import GaussianProcess
from enfpde.models.fitted_run import FittedRun
from enfpde.report.charts import COLOURS, Chart, Line, Style
from enfpde.report.explorer import MOST_PLACES, FieldMaps, Layer, Scene, Surface
from enfpde.report.sheets import Sheet, rounded
from enfpde.report.views import View

PAIRED_READINGS = 400  # of a case, all of whose pairs count in a variogram
BANDS = 12  # of a variogram, which hold equally many pairs
LASTING = 1e4  # frames of memory, from which a term is constant in time
TRANSFORMS = {1.0: "", 0.5: ", on the scale of its square root", 0.25: ", on the scale of its fourth root"}


class Learned(NamedTuple):
    form: str | None
    selection: Sheet
    terms: Sheet | None = None
    variograms: Sequence[Chart] = ()
    effects: Sheet | None = None
    sensors: Scene | None = None


def what_was_learned(fitted: FittedRun, samples: Callable[[], Iterator[Observations]]) -> Learned:
    """Describe a run. `samples` reads some stretches of its training data, if they are needed."""
    run = fitted.run
    rows = [[each["when"], each["measure"], _listed_scores(each["scores"]), each["chosen"]] for each in run.selection]
    learned = Learned(run.form, Sheet(["when", "measure", "scores", "went on with"], rows))
    if not isinstance(filter := fitted.forecaster, GaussianFilter):
        return learned
    process = filter.process
    variograms = list(_variograms(fitted, filter, samples()))
    has_sensors = fitted.grid.mesh and not run.dataset["moving"] and len(process.places) <= MOST_PLACES
    return learned._replace(
        terms=_terms(fitted, process),
        variograms=variograms,
        effects=_effects(fitted, process) if process.effects.size else None,
        sensors=_sensors(fitted, process) if has_sensors else None,
    )


def distances(fitted: FittedRun, first: Coordinates, second: Coordinates) -> Float[np.ndarray, " pairs"]:
    """Return the distance of each pair of places, in the `distance_unit`."""
    return fitted.grid.distances(first, second) * (EARTH_RADIUS if _on_earth(fitted) else 1)


def distance_unit(fitted: FittedRun) -> str:
    if _on_earth(fitted):
        return "km"
    return "radii" if fitted.grid.curved else fitted.run.units.get(next(iter(fitted.grid.axes)), "1")


def _on_earth(fitted: FittedRun) -> bool:
    return fitted.run.dataset["imported"] and is_geographic(fitted.grid)


def _listed_scores(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{form} {np.inf if score is None else score:.3g}" for form, score in scores.items())


def _terms(fitted: FittedRun, process: GaussianProcess) -> Sheet:
    """Tabulate the Matérn terms. A length is the geometric mean over the directions."""
    terms = process.covariance.terms
    middle = np.mean(fitted.grid.bounds, axis=1)
    ends = np.array([middle, middle + 1e-4 * np.ptp(fitted.grid.bounds[0]) * np.eye(len(middle))[0]])
    chart_length = np.linalg.norm(np.subtract(*fitted.geometry.domain.places(ends)))
    unit_length = distances(fitted, ends[:1], ends[1:])[0] / chart_length
    lengths = unit_length * np.exp(-np.log(np.linalg.svdvals(terms.inverse_lengths) + 1e-30).mean(axis=1))
    variances = np.sum(terms.loadings**2, axis=(1, 2))
    rows = []
    for variance, length, memory in sorted(zip(variances, lengths, terms.memory, strict=True), reverse=True):
        lasts = "constant" if memory >= LASTING else rounded(memory * fitted.run.dataset["frame_interval"], 3)
        rows.append([f"{variance / variances.sum():.0%}", rounded(length, 3), lasts])
    headings = [labelled("length", distance_unit(fitted)), labelled("memory", fitted.run.clock.time_unit)]
    return Sheet(["share of the residual's variance", *headings], rows)


def _variograms(fitted: FittedRun, filter: GaussianFilter, samples: Iterator[Observations]) -> Iterator[Chart]:
    """Yield each field's variogram in space and in time, of the data and of the model for the same pairs."""
    rng = np.random.default_rng(0)
    pairs = pd.concat(
        _pairs(fitted, filter, _some_places(part, rng)) for each in samples for part in (each.latest(), each)
    )
    in_space = pairs.query("lag == 0 and distance > 0"), "distance", distance_unit(fitted)
    in_time = pairs.query("lag > 0 and distance == 0"), "lag", fitted.run.clock.time_unit
    for own, across, unit in (in_space, in_time):
        for channel, group in own.groupby("channel"):
            bands = pd.qcut(group[across].rank(method="min"), BANDS, labels=False, duplicates="drop").fillna(0)
            means = group.groupby(bands).mean()
            x = means[across].to_numpy()
            lines = [
                Line("training data", x, means.data.to_numpy(), Style(COLOURS[1], marks="markers")),
                Line("model", x, means.model.to_numpy(), Style(marks="lines+markers" if len(x) == 1 else "lines")),
            ]
            title = f"{list(fitted.lift.channels)[channel]}: variogram in {'space' if across == 'distance' else 'time'}"
            yield Chart(title, labelled(across, unit), "semivariance / variance", lines).scaled()


def _some_places(observations: Observations, rng: np.random.Generator) -> Observations:
    """Return all readings of some places, which crowd about one of them so that short distances count too."""
    numbers = place_numbers(observations.coordinates)
    places = observations.coordinates[np.unique(numbers, return_index=True)[1]]
    count = max(PAIRED_READINGS * len(places) // observations.values.size, 2)
    by_distance = np.argsort(np.linalg.norm(places - rng.choice(places), axis=1))
    chances = 1 / np.arange(1, len(places) + 1) ** 0.5
    chosen = rng.choice(by_distance, min(count, len(places)), replace=False, p=chances / chances.sum())
    return observations.only(np.isin(numbers, np.unique(numbers)[chosen]))


def _pairs(fitted: FittedRun, filter: GaussianFilter, observations: Observations) -> pd.DataFrame:
    """Return a row for each pair of readings of one channel, with its semivariance and what the model expects."""
    lifted = fitted.lifted(observations)
    queries, anomalies, *_ = filter.readings_of(lifted)
    process = filter.process
    covariance = process.covariance.among(process.features(queries)) + np.diag(process.noise_of(queries))
    first, second = np.nonzero(np.triu(queries.fields[:, None] == queries.fields, 1))
    rows = np.nonzero(np.isfinite(lifted.values))[0]
    at = lifted.coordinates[rows]
    return pd.DataFrame(
        {
            "channel": queries.fields[first],
            "distance": distances(fitted, at[first], at[second]),
            "lag": abs(lifted.leads[rows[first]] - lifted.leads[rows[second]]),
            "data": (anomalies[first] - anomalies[second]) ** 2 / 2,
            "model": (covariance[first, first] + covariance[second, second]) / 2 - covariance[first, second],
        }
    )


def _effects(fitted: FittedRun, process: GaussianProcess) -> Sheet:
    """Tabulate the slope on each number, and the effect of each category against the mean of all."""
    run = fitted.run
    encoding = process.effects.encoding
    slopes = process.effects.slopes[0] * process.spread / encoding.scales[:, None]
    rows = []
    for owner, label, by_channel in zip(encoding.owners, encoding.labels, slopes, strict=True):
        name = run.dataset["covariates"][owner]
        if np.isnan(label):
            change = f"{labelled(name, run.units.get(name, ''))} higher by 1"
        else:
            change = f"{name} is {run.dataset['categories'][name][int(label)]}"
            by_channel = by_channel - np.average(slopes, axis=0, weights=encoding.centres * (encoding.owners == owner))
        rows.append([change, *(f"{effect:+.3g}" for effect in by_channel)])
    return Sheet(["where", *(f"change of {_scale_of(fitted, process, each)}" for each in range(slopes.shape[1]))], rows)


def _sensors(fitted: FittedRun, process: GaussianProcess) -> Scene:
    at = fitted.grid.coordinates
    points = KDTree(fitted.geometry.domain.places(at)).query(process.places)[1]
    dots = Surface.of_places(View(fitted.run, fitted.grid), at[points])
    channels = np.arange(len(process.spread))
    offsets = process.spread * process.mean.offsets[:, 0]
    noise = process.spread * np.sqrt(process.covariance.sensor_noise(channels, process.log_spreads))
    fields = []
    for index, name in enumerate(fitted.lift.channels):
        unit = fitted.run.units.get(name, "")
        layers = [Layer("offset", "error", unit, dots, offsets[None, :, index])]
        layers.append(Layer("noise", "std", unit, dots, noise[None, :, index]))
        fields.append(FieldMaps(name + TRANSFORMS.get(float(process.transform.power[index]), ""), unit, layers))
    return Scene("", [""], np.zeros(1), "", fields)


def _scale_of(fitted: FittedRun, process: GaussianProcess, channel: int) -> str:
    name = list(fitted.lift.channels)[channel]
    return labelled(name, fitted.run.units.get(name, "")) + TRANSFORMS.get(float(process.transform.power[channel]), "")
