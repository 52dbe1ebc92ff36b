"""A forecast as a labelled dataset, as a file and as a picture."""
