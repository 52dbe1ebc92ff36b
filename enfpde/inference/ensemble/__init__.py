"""The ensemble square-root filter and smoother of the forms that have a network."""
