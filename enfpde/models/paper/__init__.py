"""The model of Knigge et al. (2024): a few latents that move, decoded by cross-attention."""
