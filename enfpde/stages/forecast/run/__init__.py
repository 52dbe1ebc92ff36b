"""Running the filter on the inputs, and forecasting from its analysis."""
