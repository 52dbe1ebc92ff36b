"""Numbers that stand for a missing value, though a file does not declare them.

A code such as 99 or −999 is a gap where it stands apart from the other values, and a value where it lies among them.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from enfpde.data.readers.account import Gaps
from enfpde.data.readers.angles import DIRECTION
from enfpde.data.readers.names import find, plain
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

LARGEST = 1e33  # NetCDF's own fill value lies above it, as do those of Ferret and GrADS
NINES = [whole + part for whole in (99, 999, 9999, 99_999) for part in (0, 0.9, 0.99)] + [999_999, 9_999_999]
USUAL = np.array([*NINES, 8888, 7777, 32767, 1e20, 1e30], np.float32)
CODES = np.unique(np.concatenate([USUAL, -USUAL, np.array([-32768, 65535, -888, -777], np.float32)]))
NO_CODES = "none"
PER_CENT = re.compile(r"%.*|per ?cent", re.IGNORECASE)
HUMIDITY = re.compile(r"(.*_)?(rh\d*m?|rhum|relh|hurs|(rel(ative)?_?)?hum(idity)?)(_.*)?")  # in per cent, as a rule
OFTEN_ZERO = 0.1  # the share of the values

# How far a code is from the nearest value, in units of that value's size or distance from the median.
APART = 1  # from which it is a code
DOUBTFUL = 0.3  # from which it may be one
APART_IF_REPEATED = 0.15  # a smaller gap is enough for a code that recurs
REPEATED = 5  # times, from which a value recurs
APART_OF_A_TAIL = 3  # a larger gap is needed in a long tail, as rain has
LONG_TAIL = 4  # interquartile ranges

Values = Float[np.ndarray, "*shape"]
Sample = Float[np.ndarray, " values"]


def stated_code(text: str) -> tuple[str, float | None]:
    """Return the field, or "" for all, and the code of `--missing [FIELD=]CODE`."""
    field, _, code = text.rpartition("=")
    try:
        return field.strip(), None if code.strip().lower() == NO_CODES else float(code.replace("−", "-"))
    except ValueError:
        raise ValueError(f"{Option.MISSING} takes a number, FIELD=NUMBER or {NO_CODES}, not {text!r}.") from None


def blank(values: Values, void: Bool[np.ndarray, "*shape"], reason: str, gaps: Gaps) -> None:
    """Make gaps in place, and count those that are new."""
    void = void & ~np.isnan(values)
    if count := int(np.count_nonzero(void)):
        values[void] = np.nan
        gaps[reason] += count


class Codes:
    """The codes of one field. `sample` gives values of it, and is called only if a code turns up."""

    def __init__(self, name: str, missing: Sequence[str], sample: Callable[[], Sample], unit: str = "") -> None:
        codes = [code for field, code in map(stated_code, missing) if not field or find(field, [name])]
        self.name = name
        self._sample = sample
        self._is_per_cent = bool(PER_CENT.fullmatch(unit) or HUMIDITY.fullmatch(plain(name)))
        self._stated = np.array([code for code in codes if code is not None], np.float32)
        self._seeks_codes = None not in codes
        usual = CODES[(CODES < 0) | (CODES > 360)] if DIRECTION.fullmatch(plain(name)) else CODES
        self._candidates = np.union1d(usual, self._stated) if self._seeks_codes else self._stated

    def screen(self, values: Values, gaps: Gaps) -> None:
        """Make gaps of them in place."""
        if not values.size:
            return
        low, high = _single(np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)]))
        if max(-low, high) >= LARGEST:
            blank(values, abs(values) >= LARGEST, f"infinite, or beyond {LARGEST:g}", gaps)
        for code in self._candidates[(self._candidates >= low) & (self._candidates <= high)]:
            if (found := _single(values) == code).any() and (code in self._stated or self._stands_apart(code)):
                blank(values, found, f"the code {code:.7g}", gaps)
        if self._seeks_codes and low < 0 and not np.any(values[values < 0] % 1):
            for code in self._codes_below_zero:
                blank(values, values == code, f"the code {code:.7g}", gaps)

    @cached_property
    def _evidence(self) -> tuple[Float[np.ndarray, " codes"], Float[np.ndarray, " others"]]:
        sample = _single(self._sample())
        sample = sample[abs(sample) < LARGEST]
        coded = np.isin(sample, self._candidates)
        return sample[coded], np.sort(sample[~coded])

    @cached_property
    def _codes_below_zero(self) -> Float[np.ndarray, " codes"]:
        """The one or two negative whole numbers of an amount such as rain, which is often zero and has fractions."""
        others = self._evidence[1]
        negative, amounts = np.split(others, [np.searchsorted(others, 0)])
        codes = np.unique(negative)
        if len(negative) < REPEATED or len(codes) > 2 or np.any(codes % 1):
            return codes[:0]
        is_amount = np.sum(amounts == 0) >= OFTEN_ZERO * len(amounts) and np.sum(np.unique(amounts) % 1 > 0) >= REPEATED
        return codes if is_amount else codes[:0]

    def _stands_apart(self, code: np.float32) -> bool:
        codes, others = self._evidence
        if not len(others) or code < 0 <= others[0] or (code < 0 and len(self._codes_below_zero)):
            return True
        at = int(np.searchsorted(others, code))
        nearest = min(others[max(at - 1, 0) : at + 1], key=lambda value: abs(value - code))
        tail = abs(nearest - others[len(others) // 2])
        scale = max(tail, min(abs(nearest), abs(code)))
        distance = abs(code - nearest)
        # Readings pile up just under 100 per cent, as they do in fog, so there a repeated 99 proves nothing.
        is_beyond = at in (0, len(others)) and not (self._is_per_cent and 0 < code < 100)
        if is_beyond and np.sum(codes == code) >= REPEATED:
            apart = APART_IF_REPEATED
        elif is_beyond and tail > LONG_TAIL * np.ptp(np.quantile(others, [0.25, 0.75])):
            apart = APART_OF_A_TAIL
        else:
            apart = APART
        if distance > apart * scale:
            return True
        if is_beyond and distance > DOUBTFUL * scale:
            raise InputError(
                f"{self.name} has {code:.7g} beside values from {others[0]:.6g} to {others[-1]:.6g}, "
                "which may be a reading or a code for a missing one. Say which, "
                f"with {Option.MISSING.given(f'{self.name}={code:.7g}')} or "
                f"{Option.MISSING.given(f'{self.name}={NO_CODES}')}."
            )
        return False


def _single(values: Values) -> Values:
    """Codes are compared in the precision in which most files hold them."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)
