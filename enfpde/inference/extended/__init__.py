"""The extended Kalman filter of the forms that have a network."""
