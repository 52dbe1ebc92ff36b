"""What became of every variable, row and value of an input."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from enfpde.configuration.settings import Tree
from enfpde.data.readers.names import find
from enfpde.data.units import Conversion, required_conversion
from enfpde.messages.errors import InputError

LEFT_OUT = "left out: "
REPEATED = "a later frame has the same time"
PLAIN_GAPS = ("empty", "missing in the file", "withheld")  # of which a user knows
PLACES_NAMED = 8  # for each reason, which keeps it to one line
MAX_CATEGORIES = 64

Gaps = Counter[str]  # how many of a field's values are gaps, by reason


class Account:
    """A variable has one role, such as "field", "coordinate", "time", "parameter", "mask" or "identifier", or is left
    out for a reason. Rows, frames, points, trajectories and values are kept, or counted under a reason.
    """

    def __init__(self, categories: Mapping[str, Sequence[str]] | None = None) -> None:
        """Start an empty account. `categories` has the labels that a run knows of each covariate that is a category."""
        self.categories = {name: list(labels) for name, labels in (categories or {}).items()}
        self.is_for_a_run = categories is not None
        self.roles: dict[str, str] = {}
        self.read: Counter[str] = Counter()  # how many rows or frames the input has
        self.converted: dict[str, str] = {}  # from which unit
        self.notes: dict[str, None] = {}
        self._lost: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._places: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._sources: defaultdict[str, set[str]] = defaultdict(set)  # the variables that each stored name is from
        self._fields: dict[str, Tree] = {}

    def assign(self, name: object, role: str, stored_as: str | None = None) -> None:
        """Give a variable its role. Of several files, one that has a use for the variable decides."""
        self._sources[stored_as or str(name)].add(str(name))
        if self.roles.get(str(name), LEFT_OUT).startswith(LEFT_OUT):
            self.roles[str(name)] = role

    def leave_out(self, name: object, reason: str) -> None:
        self.roles.setdefault(str(name), LEFT_OUT + reason)

    def revise(self, name: str, role: str) -> None:
        """Change a role by the name that a dataset gives the variable, for what only all the files together show."""
        self.roles |= dict.fromkeys(self._sources.setdefault(name, {name}), role)

    def left_out(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.startswith(LEFT_OUT)]

    def with_role(self, role: str) -> list[str]:
        """Return the names that a dataset gives the variables with that role."""
        return [name for name, sources in self._sources.items() if any(self.roles[each] == role for each in sources)]

    def category_numbers(self, name: str, labels: Iterable[str]) -> Float[np.ndarray, " labels"]:
        """Return the number of each label, however it is typed, so that all files of an input number alike."""
        labels = [unicodedata.normalize("NFKC", label).casefold().rstrip(".\0") for label in labels]
        known = self.categories.setdefault(find(name, self.categories) or name, [])
        known += sorted(set(labels) - set(known))
        if len(known) > MAX_CATEGORIES and not self.is_for_a_run:
            raise InputError(f"{name} is text with over {MAX_CATEGORIES} categories. Group them, or give numbers.")
        numbers = {label: number for number, label in enumerate(known)}
        return np.array([numbers[label] for label in labels], float)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def conversion(self, name: str, source: str, target: str) -> Conversion:
        """Return the conversion between two units, and note it."""
        if (found := required_conversion(name, source, target)) != Conversion():
            self.converted[name] = source
            self.note(f"{name} is converted from {source} to {target}.")
        return found

    def lose(self, what: str, reason: str, count: int, places: Iterable[str] = ()) -> None:
        """Count what is not kept. `what` is a plural, such as "rows", and `places` are such as "line 7"."""
        if count:
            self._lost[what][reason] += int(count)
            self._places[what, reason] = [*self._places[what, reason], *places][:PLACES_NAMED]

    def losses_of(self, what: str) -> str:
        return "; ".join(describe_loss(loss) for loss in self.record()["lost"] if loss["what"] == what)

    def gaps(self, field: str) -> Gaps:
        return self._lost[values_of(field)]

    def keep(self, field: str, values: Float[np.ndarray, "..."]) -> None:
        """Tally values that are handed on, among which NaN is a gap."""
        tally = self._fields.setdefault(field, {"values": 0, "gaps": 0, "min": None, "max": None})
        tally["gaps"] += (gaps := int(np.count_nonzero(np.isnan(values))))
        tally["values"] += values.size - gaps
        if gaps < values.size:
            for key, extreme in (("min", np.fmin), ("max", np.fmax)):
                found = float(f"{extreme.reduce(values, axis=None):.7g}")
                tally[key] = found if tally[key] is None else float(extreme(found, tally[key]))

    def record(self) -> Tree:
        """Return the account as a dataset stores it. docs/formats.md describes the keys."""
        lost = []
        for what, reasons in self._lost.items():
            for reason, count in sorted(reasons.items()):
                if count:
                    places = self._places.get((what, reason), [])
                    lost.append({"what": what, "reason": reason, "count": int(count), "at": places})
        covariates = {name: self._fields[name] for name in self.with_role("covariate") if name in self._fields}
        fields = {name: tally for name, tally in self._fields.items() if name not in covariates}
        record: Tree = {"variables": self.roles, "read": dict(self.read), "lost": lost, "fields": fields}
        if covariates:
            record["covariates"] = covariates
        return record | {"notes": list(self.notes)}


def values_of(field: str) -> str:
    return f"values of {field}"


def describe_loss(loss: Tree) -> str:
    """Word a loss, as in "no readable time: 2 (line 7, line 9)"."""
    places = ", ".join([*loss["at"], *["…"] * (loss["count"] > len(loss["at"]) > 0)])
    return f"{loss['reason']}: {loss['count']:,}" + (f" ({places})" if places else "")
