"""The times at which a station has no row, though it has rows before and after."""

import numpy as np
import pandas as pd

from enfpde.messages.errors import InputError

MAX_ROWS = 2**24
SAME_TIME = 0.2  # of a step, by which months differ from each other and clocks are off


def absent_rows(rows: pd.DataFrame, step: float) -> pd.DataFrame:
    """Return a copy of the station's last row before each such time, with that `time`.

    Its column `like` has the label in `rows` of a row with the same time, or −1 if there is none.
    """
    rows = rows.sort_values("time", kind="stable")
    spans = rows.groupby("station")["time"].shift(-1) - rows["time"]
    steps = (spans / step).round().fillna(0).astype(int)
    if (count := (steps - 1).clip(lower=0)).sum() > MAX_ROWS:
        raise InputError(
            f"The stations lack {count.sum():,} rows, and `fill` adds {MAX_ROWS:,}. Cut the table into parts."
        )

    absent = rows.loc[rows.index.repeat(count)]
    nth = absent.groupby(level=0).cumcount().to_numpy() + 1
    times = absent["time"].to_numpy() + nth * (spans / steps).loc[absent.index].to_numpy()
    known = rows.drop_duplicates("time")
    nearest = pd.Index(known["time"]).get_indexer(times, "nearest", tolerance=SAME_TIME * step)
    return absent.assign(
        time=np.where(nearest >= 0, known["time"].to_numpy()[nearest], times.round(6)),
        like=np.where(nearest >= 0, known.index[nearest], -1),
    )
