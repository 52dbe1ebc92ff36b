"""The form `linear`: the leading modes of the data in the covariance, and a linear propagator for the future."""
