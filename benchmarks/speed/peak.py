"""Run a command, and then print its seconds and the peak megabytes of it or of its largest worker.

A process inherits its parent's peak, so the parent must be as small as this one.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(f"\n{time.perf_counter() - start} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000}")
