"""From what the readers find to trajectories on one grid and one clock, in three splits."""
