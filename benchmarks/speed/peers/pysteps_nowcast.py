# /// script
# dependencies = ["pysteps==1.21.5", "opencv-python-headless"]
# ///
"""Print the seconds of pysteps' extrapolation, with its motion estimate: pysteps_nowcast.py FRAMES.npy LEADS."""

import json
import sys
import timeit

import numpy as np
from pysteps import motion, nowcasts

rain = np.load(sys.argv[1])


def nowcast():
    decibels = np.where(rain > 0.1, 10 * np.log10(rain + 1e-9), -15)
    return nowcasts.get_method("extrapolation")(rain[-1], motion.get_method("lk")(decibels), int(sys.argv[2]))


print(json.dumps(np.median(timeit.repeat(nowcast, number=1, repeat=7))))
