"""Typed settings, and the recipes and presets that they are read from."""
