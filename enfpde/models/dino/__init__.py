"""DINo (Yin et al., ICLR 2023): one autodecoded code for the whole field, a Fourier-filter decoder, and an MLP ODE."""
