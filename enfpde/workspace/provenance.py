"""What tells one state of the code from another, which a version number does not between releases."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
NUMERICAL_LIBRARIES = ("jax", "equinox", "diffrax", "numpy", "scipy")


@cache
def code_digest() -> str:
    """Return a digest of enfpde's source, and of the versions of the libraries that it computes with."""
    digest = hashlib.sha256(repr(list(map(version, NUMERICAL_LIBRARIES))).encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
