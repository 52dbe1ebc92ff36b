"""Comparisons of several methods, as the recipes in pipelines/experiments lay them out."""
