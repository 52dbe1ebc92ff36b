"""The solvers of `--solver jax`. Each takes a batch of starts and its equation's numbers, and works in float32."""
