"""Which of a table's first lines is its header, and with that, which separator the table has."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enfpde.data.readers.names import role_of

TITLE_LINES = 200  # among which the header must stand
LETTER = re.compile(r"[^\W\d]")


class Header(NamedTuple):
    separator: str
    titles: list[str]
    line: int  # counted from one


def find_header(rows_by_separator: Mapping[str, Sequence[list[str]]]) -> Header:
    """Return the first line that shows the most columns we know, and else the first as wide as the rows.

    A space is the least likely separator, since a title above the table has spaces too.
    """
    usual_widths = {
        separator: Counter(len(row) for row in rows if any(row)).most_common(1)
        for separator, rows in rows_by_separator.items()
    }
    candidates = [
        Header(separator, row, line)
        for separator, rows in rows_by_separator.items()
        for line, row in enumerate(rows, 1)
        if any(map(LETTER.search, row)) or (line == 1 and any(row))
    ]

    def merit(header: Header) -> tuple[bool, bool, int, bool, bool]:
        roles = set(map(role_of, filter(LETTER.search, header.titles))) - {None}
        is_placed = {"lon", "lat"} <= roles or {"x", "y"} <= roles
        [(width, _)] = usual_widths[header.separator]
        fills_a_row = width > 1 and width / 2 < sum(map(bool, header.titles)) <= width
        is_spaced = header.separator == " "
        return is_placed, bool(roles) and not is_spaced, len(roles), fills_a_row and not is_spaced, width > 1

    return max(candidates, key=merit, default=Header(",", [""], 1))
