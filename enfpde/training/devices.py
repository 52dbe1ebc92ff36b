"""Where JAX computes."""

import jax


def describe_device() -> str:
    device = jax.devices()[0]
    return "the CPU" if device.platform == "cpu" else f"the {device.platform.upper()} {device.device_kind}"
