"""Datasets on disk, in NumPy alone."""
