"""What an evaluation comes to: in plain words, and as a scorecard by field and lead."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.store import Layout
from enfpde.data.units import labelled
from enfpde.report.summary import duration
from enfpde.report.table import ROUNDING, Row

LEVEL = 0.02  # of an RMSE, within which two methods count as level
HOLDS = (0.85, 0.95)  # the coverage of a 90% interval
LEADS = 8  # on a scorecard
SHADES = (LEVEL, 0.1, 0.3)  # gains and losses, each of which deepens a cell's colour


class Comparison(NamedTuple):
    """The model's RMSE by lead for one field on the test split, and that of the best simple method at each."""

    field: str
    ours: Float[np.ndarray, " leads"]
    theirs: Float[np.ndarray, " leads"]
    rivals: list[str]

    @classmethod
    def of(cls, field: str, model: Row, baselines: Sequence[Row]) -> Self:
        ours, *others = (np.array(row["channels"][field]["mse_by_lead"], float) for row in [model, *baselines])
        others = np.nan_to_num(np.array([*others, np.nan * ours]), nan=np.inf)
        rivals = [[*(row["method"] for row in baselines), ""][best] for best in others.argmin(axis=0)]
        return cls(field, np.sqrt(ours), np.sqrt(others.min(axis=0)), rivals)

    @property
    def ratios(self) -> Float[np.ndarray, " leads"]:
        return (self.ours + ROUNDING**0.5) / (self.theirs + ROUNDING**0.5)


class Cell(NamedTuple):
    error: str
    remark: str
    shade: int  # from −3, far worse, to 3


class Scorecard(NamedTuple):
    leads: list[str]
    rows: dict[str, list[Cell]]  # by field, with its unit


def on_test(rows: Sequence[Row], withheld: bool = False) -> list[Row]:
    """Return the rows of the test split with all points seen. The model's comes first."""
    return [
        row for row in rows if (row["split"], row["observed"], row["points"] == "withheld") == ("test", 1, withheld)
    ]


def answer(rows: Sequence[Row], layout: Layout) -> Iterator[str]:
    model, *baselines = on_test(rows)
    for field in layout.fields:
        yield _verdict(Comparison.of(field, model, baselines), layout)
    for withheld, *others in filter(None, [on_test(rows, withheld=True)]):
        for contest in (Comparison.of(field, withheld, others) for field in layout.fields):
            if np.isfinite(ratio := contest.ratios[0]) and contest.rivals[0]:
                rival = f"{_against(ratio)} that of {contest.rivals[0]}"
                yield f"At the withheld points, its error in {contest.field} is {rival}."
    coverage = model["coverage_90"]
    yield "It gives no error bars." if coverage is None else _of_error_bars(coverage, _coverage_apart(rows))


def scorecard(rows: Sequence[Row], layout: Layout) -> Scorecard:
    model, *baselines = on_test(rows)
    last = len(model["mse_by_lead"]) - 1
    leads = np.arange(1, last + 1) if last <= LEADS else np.unique(np.geomspace(1, last, LEADS + 1).round().astype(int))
    leads = leads if last else np.zeros(1, int)
    cells = {}
    for field, unit in layout.fields.items():
        contest = Comparison.of(field, model, baselines)
        cells[labelled(field, unit)] = [_cell(contest, lead) for lead in leads.tolist()]
    return Scorecard([_lead(lead, layout) if last else "new designs" for lead in leads.tolist()], cells)


def _of_error_bars(coverage: float, apart: float | None) -> str:
    def state(share: float) -> str:
        shown = round(share, 2)
        return "are too narrow" if shown < HOLDS[0] else "are wider than they need be" if shown > HOLDS[1] else "hold"

    overall = f"Its error bars {state(coverage)}: the truth lay in the 90% interval {coverage:.0%} of the time"
    if apart is None:
        return f"{overall}."
    if state(apart) == state(coverage):
        return f"{overall}, and {apart:.0%} of the time where it had no sensor."
    return f"{overall}. But where it had no sensor they {state(apart)}, with {apart:.0%}."


def _coverage_apart(rows: Sequence[Row]) -> float | None:
    """Return the coverage where no sensor stood, by the hardest test that the data allows."""
    for withheld in on_test(rows, withheld=True)[:1]:
        return withheld["coverage_90"]
    model = on_test(rows)[0]
    by_distance = model.get("coverage_by_distance")
    return model.get("coverage_90_left_out") or (by_distance and float(np.mean(by_distance["coverage_90"])))


def _verdict(contest: Comparison, layout: Layout) -> str:
    field = contest.field
    ratios = contest.ratios
    last = len(contest.ours) - 1
    if np.isnan(ratios[first := min(last, 1)]) or not contest.rivals[first]:
        return f"For {field}, the model cannot be compared with a simple method."

    def at(lead: int) -> str:
        return f"{_against(ratios[lead])} that of {contest.rivals[lead]}" + (
            f" at {_lead(lead, layout)}" if last else ""
        )

    wins = ratios[first:] < 1 - LEVEL
    if not (reach := int(np.argmin(np.append(wins, False)))):
        later = f" It does at {wins.sum()} of the {last} leads." if wins.any() else ""
        when = " at first" if later else ""
        return f"For {field}, the model does not beat the best simple method{when}: its error is {at(first)}.{later}"
    if not last:
        return f"For {field}, the model beats the best simple method: its error is {at(0)}."
    ahead = f"up to {_lead(reach, layout)} ahead" + (", which is as far as was tested" if reach == last else "")
    later = f" It wins again at {wins[reach:].sum()} of the {last - reach} later leads." if wins[reach:].any() else ""
    errors = ", and ".join(map(at, sorted({1, reach})))
    return f"For {field}, the model beats the best simple method {ahead}. Its error is {errors}.{later}"


def _against(ratio: float) -> str:
    if abs(ratio - 1) <= LEVEL:
        return "level with"
    if not 1 / 3 < ratio < 3:
        return f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g} times {'smaller' if ratio < 1 else 'larger'} than"
    return f"{abs(ratio - 1):.0%} {'below' if ratio < 1 else 'above'}"


def _cell(contest: Comparison, lead: int) -> Cell:
    if np.isnan(error := contest.ours[lead]):
        return Cell("–", "", 0)
    if not contest.rivals[lead]:
        return Cell(f"{error:.3g}", "", 0)
    gain = 1 - contest.ratios[lead]
    shade = int(np.sign(gain) * np.searchsorted(SHADES, abs(gain)))
    return Cell(f"{error:.3g}", f"{_against(contest.ratios[lead])} {contest.rivals[lead]}", shade)


def _lead(frames: int, layout: Layout) -> str:
    """Word a number of frames in the dataset's time, as on the charts' axes."""
    lead = float(f"{frames * layout.frame_interval:.3g}")
    if layout.clock.time_unit != "1":
        return duration(lead, layout.clock)
    unit = "frame" if layout.frame_interval == 1 else "time unit"
    return f"1 {unit}" if lead == 1 else f"{lead:g} {unit}s"
