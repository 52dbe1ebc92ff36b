"""The form `motion`: linear dynamics in the frame that moves with the field, at a velocity read from the readings."""
