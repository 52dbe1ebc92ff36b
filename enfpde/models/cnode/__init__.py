"""A neural ODE whose velocity is a convolutional network, after Ayed et al. (2019)."""
