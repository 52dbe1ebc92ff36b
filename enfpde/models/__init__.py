"""The neural fields and their dynamics. Values are scaled, points embedded, and time is counted in frames."""
