"""Which readings still bear on a forecast. The older ones are screened off by those that came after them."""

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.inference.posterior import EXACT

LAST_FRAMES = 2.5  # that always count, however many readings they hold: three frames, as the dynamics may need


def still_relevant(
    times: Float[np.ndarray, " readings"], fields: Int[np.ndarray, " readings"], since: float
) -> Bool[np.ndarray, " readings"]:
    """Mark the readings after the time `since`, and as many whole times before it as can be conditioned on exactly.

    Times count frames. Each field has its own share, so one that is seldom measured reaches further back.
    """
    relevant = np.ones(len(times), bool)
    if len(times) <= EXACT:
        return relevant
    since = min(since, times.max())
    distinct = np.unique(fields)
    for field in distinct:
        own = fields == field
        newest_first = np.sort(times[own & (times <= since)])[::-1]
        if len(newest_first) > (share := EXACT // len(distinct)):
            relevant[own] = times[own] > min(newest_first[share], since - LAST_FRAMES)
    return relevant
