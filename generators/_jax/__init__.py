"""The solvers of `--solver jax`. Each takes a problem and a batch of its starts, and works in float32."""
