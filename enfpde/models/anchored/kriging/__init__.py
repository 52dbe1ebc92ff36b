"""The form `kriging`: a mean and a Gaussian process, which the forms `linear` and `motion` build on."""
