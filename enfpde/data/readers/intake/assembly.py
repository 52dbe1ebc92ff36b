"""Files that make sense only together are put together before they are interpreted."""

from collections.abc import Sequence

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.formats.vtk import in_series
from enfpde.data.readers.options import ImportOptions


def assemble(sources: Sequence[Source], options: ImportOptions, account: Account, are_designs: bool) -> list[Source]:
    """Return the sources, each with what the others say of it. Numbered files that `are_designs` get no times."""
    return list(sources) if are_designs else in_series(sources, account)
