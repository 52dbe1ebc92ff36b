# /// script
# dependencies = ["dapper==1.7.1"]
# ///
"""Print the seconds of one cycle of DAPPER's filters on Lorenz-96: dapper_cycle.py MEMBERS CYCLES."""

import json
import sys
import time

import dapper.da_methods
import dapper.tools.progressbar
from dapper.mods.Lorenz96.sakov2008 import HMM

members, cycles = map(int, sys.argv[1:])
dapper.tools.progressbar.disable_progbar = True
HMM.tseq.Ko = cycles - 1
truth, readings = HMM.simulate()
filters = {
    "global": dapper.da_methods.EnKF("Sqrt", N=members, infl=1.02),
    "localised": dapper.da_methods.LETKF(N=members, infl=1.02, loc_rad=4),
}
seconds = {}
for name, method in filters.items():
    start = time.perf_counter()
    method.assimilate(HMM, truth, readings, liveplots=False)
    seconds[name] = (time.perf_counter() - start) / cycles
print(json.dumps(seconds))
