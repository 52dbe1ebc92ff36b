"""A model of the user's own, which steps a grid and is trained and scored as the shipped ones are."""
