"""Files that make sense only together are put together before they are interpreted."""

from collections.abc import Sequence

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.grib import GribSource, join_files
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.grid_files import with_positions_from_grid_files
from enfpde.data.readers.intake.numbering import with_times_from_names
from enfpde.data.readers.options import Expected, ImportOptions


def assemble(
    sources: Sequence[Source], options: ImportOptions, expected: Expected | None, account: Account, are_designs: bool
) -> list[Source]:
    """Return the sources, each with what the others say of it. Numbered files that `are_designs` get no times."""
    grib = [source for source in sources if isinstance(source, GribSource)]
    assembled = [source for source in sources if not isinstance(source, GribSource)]
    if grib:
        # The step and the level that a run was trained on hold for its later inputs too.
        recalled = (
            {axis: value for axis, value in expected.recalled.select.items() if axis != "time"} if expected else {}
        )
        position = sources.index(grib[0])
        assembled[position:position] = join_files(grib, recalled | options.select, account)
    assembled = with_positions_from_grid_files(assembled, options, account)
    return assembled if are_designs else with_times_from_names(assembled, account)
