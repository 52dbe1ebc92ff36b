"""The Fourier neural operator (Li et al., ICLR 2021), which steps a whole grid from one frame to the next."""
