"""The anchored model: many small latents that stay put, a decoder linear in them, and so an exact encoder."""
