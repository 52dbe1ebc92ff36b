"""The Python interface. It does what the commands do, in the same folders, and resumes as they do.

The stages are imported as they are needed: JAX and the solvers are slow to load.
"""

from enfpde.api.mapping import fill, interpolate
from enfpde.api.model import Model
from enfpde.api.pipeline import evaluate, fit, generate, import_data, load

__all__ = ["Model", "evaluate", "fill", "fit", "generate", "import_data", "interpolate", "load"]
