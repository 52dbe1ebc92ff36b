"""The anchored model with no network: the leading modes of the data for a basis, and linear dynamics."""
