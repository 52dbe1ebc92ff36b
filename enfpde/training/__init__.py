"""One loop, and for each model the phases that it runs."""
