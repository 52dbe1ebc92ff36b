"""Transolver (Wu et al., 2024): attention among a few learned slices of the points."""
