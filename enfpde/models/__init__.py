"""A folder for each model, and what several share. Values are scaled, and time is counted in frames."""
