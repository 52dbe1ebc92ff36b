"""The form `anchors`: many small latents that stay put, a decoder that is linear in them, and a latent ODE."""
