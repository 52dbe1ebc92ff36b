"""The only place that knows a domain by name. Its grids need no JAX; its symmetries do."""
