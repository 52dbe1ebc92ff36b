"""The group-equivariant Fourier neural operator of Helwig et al. (2023), for quarter turns."""
