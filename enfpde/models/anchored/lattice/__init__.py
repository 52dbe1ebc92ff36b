"""The form for fields that are nonlinear down to the grid: an anchor at every point, and a pseudo-spectral network."""
