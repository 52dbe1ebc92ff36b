"""What covariates add to the mean, and to the error where they are unknown or unlike those of the training data.

A number becomes one standardised column. A category becomes an indicator for each label, less their average, so that
a row of zeros stands for the mean of all labels.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Kriging, Places
from enfpde.geometry.places import place_numbers
from enfpde.inference.algebra import namespace
from enfpde.inference.mean import Regressors

SLOPE_DOUBT = 0.5  # the standard deviation of a slope beyond the training range, as a share of the slope within it

Given = Float[np.ndarray, "*rows covariates"]  # in the dataset's units, with NaN where one is unknown
Columns = Float[Any, "*rows columns"]


class Encoding(NamedTuple):
    """How each column follows from the covariates."""

    owners: Int[np.ndarray, " columns"]  # the covariate that it belongs to
    labels: Float[np.ndarray, " columns"]  # the category that it indicates, or NaN for a number
    centres: Float[np.ndarray, " columns"]
    scales: Float[np.ndarray, " columns"]

    @property
    def is_number(self) -> Bool[np.ndarray, " columns"]:
        return np.isnan(self.labels)

    def __call__(self, given: Given) -> Columns:
        """Return the columns, with NaN for a covariate that is unknown and for a category that is new."""
        own = given[..., self.owners]
        indicated = own == self.labels
        is_known = indicated.astype(np.float32) @ (self.owners[:, None] == self.owners) > 0
        return (np.where(self.is_number, own, np.where(is_known, indicated, np.nan)) - self.centres) / self.scales


class CovariateValues(NamedTuple):
    """The covariates of some values, with any that are unknown guessed."""

    columns: Float[Any, "rows columns"]
    # The variance of their effect. It lasts where the covariate is fixed in time, and passes where it changes.
    lasting_variance: Float[Any, "rows channels"]
    passing_variance: Float[Any, "rows channels"]

    def only(self, rows: Any) -> Self:
        return type(self)(*(part[rows] for part in self))


class CovariateEffects(NamedTuple):
    """A regression on the covariates, whose slopes may follow a cycle, as a lapse rate follows the seasons."""

    encoding: Encoding
    regressors: Regressors
    slopes: Float[Any, "regressors columns channels"]  # scaled, as the mean is
    slope_squares: Float[Any, "columns channels"]  # their expected mean square over time
    axes: Float[Any, "columns covariates"]  # to the covariance's further axes, of which each covariate has one
    ends: Float[Any, "2 columns"]  # of the training range
    swing: Float[Any, " columns"]  # the variance in time at one place
    places: Places  # at which each column's usual value is known
    usual: Float[Any, "places columns"]
    kriging: Kriging  # of those values

    @classmethod
    def none(cls, channels: int) -> Self:
        empty = np.zeros(0)
        nothing = np.zeros((0, 0))
        return cls(
            encoding=Encoding(empty.astype(int), empty, empty, empty),
            regressors=Regressors(empty, empty, np.array(np.inf)),
            slopes=np.zeros((2, 0, channels)),
            slope_squares=np.zeros((0, channels)),
            axes=nothing,
            ends=np.zeros((2, 0)),
            swing=empty,
            places=nothing,
            usual=nothing,
            kriging=Kriging.empty(),
        )

    @property
    def size(self) -> int:
        """How many covariates there are."""
        return self.axes.shape[1]

    def on_frames(self, times: Float[Any, " times"], columns: Columns) -> Float[Any, "times sites channels"]:
        """Return the effect at some sites, for each of the times."""
        regressors = self.regressors(times)
        return namespace(regressors, columns).einsum("tr,rkc,sk->tsc", regressors, self.slopes, columns, optimize=True)

    def on_rows(self, times: Float[np.ndarray, " rows"], columns: Columns) -> Float[np.ndarray, "rows channels"]:
        """Return the effect on rows that each have a time."""
        return np.einsum("nr,nrc->nc", self.regressors(times), np.tensordot(columns, self.slopes, (1, 1)))

    def values_at(self, places: Places, given: Given | None) -> CovariateValues:
        """Encode the covariates of some places. A number that is unknown is kriged from the training points."""
        columns = self.encoding(np.full((len(places), self.size), np.nan) if given is None else given)
        unknown = np.isnan(columns)
        variance = (SLOPE_DOUBT * self._beyond_range(columns)) ** 2
        # Each label is as likely as another, which gives an unknown category the spread of their effects.
        variance += unknown * np.where(self.encoding.is_number, self.swing, self.encoding.centres)
        if len(rows := np.flatnonzero(np.any(unknown & self.encoding.is_number, axis=1))):
            numbers = place_numbers(places[rows])
            distinct = places[rows[np.unique(numbers, return_index=True)[1]]]
            stencil, kriging_variance = self.kriging.stencil(KDTree(self.places), distinct)
            guessed = unknown[rows] & self.encoding.is_number
            columns[rows] = np.where(guessed, stencil(self.usual).clip(*self.ends)[numbers], columns[rows])
            variance[rows] += guessed * kriging_variance[numbers]
        changes = self.swing > 0
        lasting, passing = ((variance * kind) @ self.slope_squares for kind in (~changes, changes))
        return CovariateValues(np.nan_to_num(columns), lasting, passing)

    def unfamiliar(self, given: Given) -> Bool[np.ndarray, "rows covariates"]:
        """Mark the new categories, and the numbers that lie over a standard deviation beyond the training range."""
        columns = self.encoding(given)
        odd = np.isnan(columns) | (self._beyond_range(columns) > 1)
        return np.isfinite(given) & (odd @ (self.encoding.owners[:, None] == np.arange(self.size)))

    def _beyond_range(self, columns: Columns) -> Columns:
        return np.nan_to_num(abs(columns - columns.clip(*self.ends)))
