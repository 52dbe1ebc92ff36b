"""Forecast physical fields at any point and time with equivariant neural fields.

The public interface is the `enfpde` command and the files it writes. Every module here is internal.
"""

from importlib.metadata import version

__version__ = version("enfpde")
__all__ = ["__version__"]
