"""Where datasets and runs live, and how commands share and replace them. It needs no JAX."""
