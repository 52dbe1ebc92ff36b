"""Steady studies, which map a design to its field. A design is its parameters and its static fields."""
