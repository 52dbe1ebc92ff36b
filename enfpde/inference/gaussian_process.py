"""The fitted Gaussian process of the forms `kriging` and `linear`: reading = mean + residual + noise.

`GaussianProcess` is what a run stores. `GaussianSites` holds what it says of some places.
"""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Kriging, Places, Stencil
from enfpde.geometry.regridding import SAME_POINT
from enfpde.geometry.vectors import VectorBasis
from enfpde.inference.algebra import namespace
from enfpde.inference.calibration import Calibration
from enfpde.inference.covariance import Covariance, Features, Points
from enfpde.inference.covariates import CovariateEffects, CovariateValues, Given
from enfpde.inference.distribution import Bounds, Distribution, Transform
from enfpde.inference.mean import Mean
from enfpde.inference.quality_control import NoiseModel

ROWS_AT_ONCE = 2**16  # which bounds the memory

Map = Float[Any, "sites channels"]
Frames = Float[Any, "times sites channels"]


class GaussianSites(NamedTuple):
    """Places, with what the process says of each. Most of the parts are as in `Points`."""

    places: Float[Any, "sites chart"]
    coefficients: Float[Any, "sites regressors channels"]  # of the mean
    log_spreads: Map
    unresolved: Map
    mean_variance: Map
    offset_variance: Map
    stencil: Stencil  # from the training points
    between: Any  # whether each lies between the training points, and on none
    covariates: CovariateValues
    turning: VectorBasis | None = None  # from a user's fields to the channels, where those differ


class Queries(NamedTuple):
    """Values at some of the `sites`, each of one field at one time."""

    sites: GaussianSites
    start: Any  # the time from which the others count, in the mean's frames. It is NaN if unknown.
    site: Int[Any, " rows"]
    times: Float[Any, " rows"]
    fields: Int[Any, " rows"]
    own_covariates: CovariateValues | None = None  # of each row, where they are not those of its site

    @property
    def covariates(self) -> CovariateValues:
        return self.sites.covariates.only(self.site) if self.own_covariates is None else self.own_covariates

    @classmethod
    def every_field(cls, sites: GaussianSites, start: Any, times: Float[Any, " times"]) -> Self:
        """Ask for all fields at all sites and times, in the order of an array of (times, sites, fields)."""
        time, site, field = np.indices((len(times), *sites.log_spreads.shape)).reshape(3, -1)
        return cls(sites, start, site, times[time], field)

    def only(self, rows: Any) -> "Queries":
        own = self.own_covariates and self.own_covariates.only(rows)
        return Queries(self.sites, self.start, self.site[rows], self.times[rows], self.fields[rows], own)


class Moments(NamedTuple):
    """What the Gaussian process says of a sound sensor's readings, before its error bars are calibrated."""

    mean: Frames  # transformed and scaled, with the usual value included
    variance: Frames
    prior_variance: Frames  # with no readings at all
    leads: Frames  # frames since the last reading
    doubt: Frames  # the further variance which allows that a reading set aside was true
    surprise: Frames  # the mean square of the whitened readings nearby


class GaussianProcess(NamedTuple):
    places: Places  # the training points
    transform: Transform
    spread: Float[Any, " channels"]  # by which the transformed values are divided
    mean: Mean
    effects: CovariateEffects
    covariance: Covariance
    log_spreads: Float[Any, "points channels"]
    patterns: Float[Any, "points channels patterns"]
    interpolation: Kriging  # of anomalies, from the training points
    censors: Any  # whether it was fitted to the field behind the bounds, and so takes a reading at one as censored
    calibration: Calibration
    noise_model: NoiseModel

    def only_at(self, points: np.ndarray) -> Self:
        """Return the process as if it had only these of its training points."""
        mean = self.mean._replace(
            smooth=self.mean.smooth[points],
            offsets=self.mean.offsets[points],
            offset_variance=self.mean.offset_variance[points],
        )
        maps = {name: getattr(self, name)[points] for name in ("places", "log_spreads", "patterns")}
        return self._replace(mean=mean, **maps)

    def points(self, queries: Queries) -> Points:
        sites = queries.sites
        site = queries.site
        fields = queries.fields
        xp = namespace(sites.places, queries.times, queries.start)
        near = sites.stencil.near[site]
        weights = sites.stencil.weights[site]
        patterns = xp.einsum("rn,rnp->rp", weights, xp.asarray(self.patterns)[near, fields[:, None]])
        # With no date, the cycle is one more thing that is unknown of the mean.
        cycle_variance = xp.isnan(queries.start) * xp.sum(sites.coefficients[site, 1:-1, fields] ** 2, axis=1) / 2
        beyond_record = self.mean.regressors.beyond_record(queries.start + queries.times)
        columns, lasting_variance, passing_variance = queries.covariates
        own_field = np.arange(len(site)), fields
        return Points(
            places=sites.places[site],
            times=queries.times,
            fields=xp.asarray(fields),
            log_spreads=sites.log_spreads[site, fields],
            covariates=columns @ self.effects.axes,
            patterns=patterns,
            unresolved=sites.unresolved[site, fields],
            mean_std=xp.sqrt(sites.mean_variance[site, fields] + cycle_variance),
            level_std=xp.asarray(self.mean.level_doubt)[fields] * beyond_record,
            offset_variance=sites.offset_variance[site, fields] + lasting_variance[own_field],
            added_noise=passing_variance[own_field],
        )

    def features(self, queries: Queries) -> Features:
        return self.covariance.features(self.points(queries))

    def noise_of(self, queries: Queries) -> Float[np.ndarray, " rows"]:
        """Return `covariance.noise_at` of the queries, without working out the rest of their `points`."""
        log_spreads = queries.sites.log_spreads[queries.site, queries.fields]
        _, _, passing_variance = queries.covariates
        own_field = np.arange(len(queries.site)), queries.fields
        return self.covariance.sensor_noise(queries.fields, log_spreads) + passing_variance[own_field]

    def usual(self, sites: GaussianSites, start: Any, times: Float[Any, " times"]) -> Frames:
        """Return the mean, transformed and scaled, at all sites for each of the times."""
        regressors = self.mean.regressors(start + times)
        mean = namespace(regressors, sites.coefficients).einsum("tr,src->tsc", regressors, sites.coefficients)
        return mean + self.effects.on_frames(start + times, sites.covariates.columns) if self.effects.size else mean

    def usual_of(self, queries: Queries) -> Float[np.ndarray, " rows"]:
        """Return the mean of each query, transformed and scaled. It runs on the host."""
        usual = np.empty(len(queries.site))
        for first in range(0, len(usual), ROWS_AT_ONCE):
            part = queries.only(rows := slice(first, first + ROWS_AT_ONCE))
            times = part.start + part.times
            coefficients = part.sites.coefficients[part.site, :, part.fields]
            effects = self.effects.on_rows(times, part.covariates.columns)[np.arange(len(times)), part.fields]
            usual[rows] = np.einsum("nr,nr->n", self.mean.regressors(times), coefficients) + effects
        return usual

    def scale(self, values: Any, std: Any) -> tuple[Any, Any]:
        """Return readings transformed and scaled, and the variance of their stated noise on that scale."""
        std = namespace(values, std).nan_to_num(std) * self.transform.slope(values)
        return self.transform(values) / self.spread, (std / self.spread).clip(max=1e6) ** 2

    def unscale(self, scaled: Any) -> Any:
        return self.transform.inverse(self.spread * scaled)

    def distribution(self, moments: Moments, bounds: Bounds | None) -> Distribution:
        """Return the predictive distribution, calibrated, in the dataset's units."""
        xp = namespace(moments.variance)
        factor = self.calibration.factor(moments.leads, moments.variance / moments.prior_variance, moments.surprise)
        std = xp.sqrt(factor**2 * moments.variance + moments.doubt)
        if bounds is None:  # only a field that has a bound is ever transformed
            return Distribution(self.spread * moments.mean, self.spread * std)
        found = Distribution(self.spread * moments.mean, self.spread * std, bounds, self.transform)
        return found._replace(centre=xp.where(self.censors, found.centre, found.with_mean_at_centre().centre))


class SiteFinder:
    """It carries a process's maps from the training points to any places, on the host."""

    def __init__(self, process: GaussianProcess) -> None:
        self.process = process

    def __call__(self, places: Places, covariates: Given | None = None) -> GaussianSites:
        process = self.process
        mean = process.mean
        apart, nearest = self._tree.query(places)
        between = apart > SAME_POINT
        stencil, mean_variance = mean.kriging.stencil(self._tree, places)
        coefficients = stencil(mean.smooth) + ~between[:, None, None] * mean.offsets[nearest]
        offset_variance = np.where(between[:, None], mean.new_offset_variance, mean.offset_variance[nearest])
        unresolved = np.zeros_like(mean_variance)
        if process.patterns.size:
            stencil, unresolved = process.interpolation.stencil(self._tree, places)
        log_spreads = stencil.averaged(process.log_spreads)
        maps = coefficients, log_spreads, unresolved, mean_variance, offset_variance
        return GaussianSites(places, *maps, stencil, between, process.effects.values_at(places, covariates))

    @cached_property
    def training_points(self) -> GaussianSites:
        return self(self.process.places)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.process.places)
