"""What a forecast reads: readings, targets, forcings and covariates, each in the units of the run."""
