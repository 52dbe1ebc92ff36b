"""What a file holds by the count of its format's own library, set against what a reader has made of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from enfpde.data.readers.account import PLACES_NAMED, Account
from enfpde.data.readers.formats.source import Source
from enfpde.messages.errors import InputError, listed


class Loss(NamedTuple):
    what: str
    reason: str
    count_lost: int
    places: list[str]


class Inventory:
    """The two sides of one file's account, which must agree before any of the file is used.

    A reader first enters what the library finds: the names of arrays with `list_arrays`, and the number of messages,
    pieces, points or cells with `count`. An array is then accounted for if a variable of a `Source` comes from it, if
    the source leaves it out with a reason, or if the reader `uses` it up. What is counted must be `kept` or `lost`.
    """

    def __init__(self, label: object) -> None:
        self._label = label
        self._arrays: dict[str, None] = {}
        self._used: dict[str, str] = {}
        self._counted: Counter[str] = Counter()
        self._kept: Counter[str] = Counter()
        self._losses: list[Loss] = []

    def list_arrays(self, names: Iterable[str]) -> None:
        self._arrays |= dict.fromkeys(names)

    def use(self, name: str, role: str) -> None:
        """Enter an array that has served its purpose in the reader, such as one that gives the time."""
        self._used[name] = role

    def count(self, what: str, number: int) -> None:
        """Enter how many the library finds of something. `what` is a plural, such as "messages"."""
        self._counted[what] += int(number)

    def keep(self, what: str, number: int) -> None:
        self._kept[what] += int(number)

    def lose(self, what: str, reason: str, number: int, places: Iterable[str] = ()) -> None:
        self._losses.append(Loss(what, reason, int(number), list(islice(places, PLACES_NAMED))))

    def unaccounted_arrays(self, sources: Sequence[Source]) -> list[str]:
        accounted = set(self._used)
        for source in sources:
            accounted |= source.origins() | source.left_out.keys()
        return [name for name in self._arrays if name not in accounted]

    def require_balance(self, sources: Sequence[Source]) -> None:
        """Refuse the file unless all that it holds is in the sources, or is left out for a reason."""
        faults = []
        if missing := self.unaccounted_arrays(sources):
            faults.append(f"it holds {listed(missing)}, which could not be read")
        accounted = self._kept.copy()
        for loss in self._losses:
            accounted[loss.what] += loss.count_lost
        for what in self._counted | accounted:
            if self._counted[what] != accounted[what]:
                faults.append(f"it holds {self._counted[what]:,} {what}, and {accounted[what]:,} were read")
        if faults:
            raise InputError(
                f"The account of {self._label} does not balance: {'; '.join(faults)}. Write the file again, or save "
                "it as NetCDF."
            )

    def report(self, account: Account) -> None:
        """Enter the counts, the arrays that were used up and the losses in the account of the whole input."""
        account.read.update(+self._counted)
        for name, role in self._used.items():
            account.assign(name, role)
        self.report_losses(account)

    def report_losses(self, account: Account) -> None:
        for loss in self._losses:
            account.lose(*loss)
