"""Long-form tables of points, as people and spreadsheets save them."""
