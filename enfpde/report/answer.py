"""What an evaluation comes to: in plain words, and as a scorecard by field and lead."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from enfpde.data.store import Layout
from enfpde.data.units import is_worth_showing, labelled
from enfpde.report.gains import LEVEL, Comparison, Trial, trials_in
from enfpde.report.sheets import rounded
from enfpde.report.summary import duration
from enfpde.report.table import LEFT_OUT, Row

HOLDS = (0.85, 0.95)  # the coverage of a 90% interval
LEADS = 8  # on a scorecard
SHADES = (LEVEL, 0.1, 0.3)  # gains and losses, each of which deepens a cell's colour


class Cell(NamedTuple):
    lead: str
    error: str
    remark: str
    interval: str
    shade: int  # from −3, far worse, to 3. It is 0 where chance could explain the difference.


def answer(rows: Sequence[Row], layout: Layout) -> Iterator[str]:
    """Yield a paragraph for each field in each trial: how far ahead the model wins, and whether its bars hold."""
    trials = trials_in(rows)
    for trial in trials:
        for field, unit in layout.fields.items():
            contest = Comparison.of(field, trial)
            subject = " ".join(filter(None, [field, trial.title]))
            present = "" if trial.is_from_whole_frames else _of_the_present(contest)
            parts = _verdict(subject, contest, layout), present, _of_error_bars(trial, field, unit)
            yield " ".join(filter(None, parts))
    if trials[0].model["coverage_90"] is None:
        yield "It gives no error bars."
    if Comparison.of(next(iter(layout.fields)), trials[0]).interval is None:
        yield "The test split holds too few separate forecasts to tell how much of a gain is chance."


def scorecard(rows: Sequence[Row], layout: Layout) -> dict[str, list[Cell]]:
    """Return a row of cells for each field in each trial."""
    cells = {}
    for trial in trials_in(rows):
        last = len(trial.model["mse_by_lead"]) - 1
        later = range(1, last + 1) if last <= LEADS else np.geomspace(1, last, LEADS + 1).round().astype(int).tolist()
        leads = sorted({*later} if last and trial.is_from_whole_frames else {0, *later})
        for field, unit in layout.fields.items():
            contest = Comparison.of(field, trial)
            title = ", ".join(filter(None, [labelled(field, unit), trial.title]))
            cells[title] = [_cell(contest, lead, lead_in_words(lead, layout) if last else "designs") for lead in leads]
    return cells


def lead_in_words(frames: int, layout: Layout) -> str:
    """Word a number of frames in the dataset's time, as on the charts' axes."""
    lead = float(f"{frames * layout.frame_interval:.3g}")
    if layout.clock.time_unit != "1":
        return duration(lead, layout.clock)
    unit = "frame" if layout.frame_interval == 1 else "time unit"
    return f"1 {unit}" if lead == 1 else f"{lead:g} {unit}s"


def _verdict(subject: str, contest: Comparison, layout: Layout) -> str:
    last = len(contest.ours) - 1
    first = min(last, 1)
    if np.isnan(contest.ratios[first]) or not contest.rivals[first]:
        return f"For {subject}, the model cannot be compared with a simple method."

    def at(lead: int) -> str:
        when = f" at {lead_in_words(lead, layout)}" if last else ""
        return f"{_against(contest.ratios[lead])} that of {contest.rivals[lead]}{when}{_interval_of(contest, lead)}"

    wins = contest.wins[first:]
    reach = int(np.argmin(np.append(wins, False)))
    losses = "".join(f" {sentence}" for sentence in _losses(contest, layout))
    if not reach:
        clearly = "clearly " if contest.ratios[first] < 1 - LEVEL else ""
        when, later = (" at first", f" It does at {wins.sum()} of the {last} leads.") if wins.any() else ("", "")
        opening = f"For {subject}, the model does not {clearly}beat the best simple method{when}"
        return f"{opening}: its error is {at(first)}.{later}{losses}"
    if not last:
        return f"For {subject}, the model beats the best simple method: its error is {at(0)}."
    ahead = f"up to {lead_in_words(reach, layout)} ahead" + (", which is as far as was tested" if reach == last else "")
    later = f" It wins again at {wins[reach:].sum()} of the {last - reach} later leads." if wins[reach:].any() else ""
    errors = ", and ".join(map(at, sorted({1, reach})))
    return f"For {subject}, the model beats the best simple method {ahead}. Its error is {errors}.{later}{losses}"


def _losses(contest: Comparison, layout: Layout) -> Iterator[str]:
    """Yield a sentence for each simple method that wins at some leads."""
    lost = sorted((np.flatnonzero(contest.losses[1:]) + 1).tolist(), key=contest.rivals.__getitem__)
    for rival, group in groupby(lost, contest.rivals.__getitem__):
        leads = [lead_in_words(lead, layout) for lead in group]
        when = f"at {leads[0]}" if len(leads) == 1 else f"at {len(leads)} leads from {leads[0]} to {leads[-1]}"
        yield f"It loses to {rival} {when}."


def _of_the_present(contest: Comparison) -> str:
    if np.isnan(contest.ratios[0]) or not contest.rivals[0]:
        return ""
    return (
        f"At lead 0 its error is {_against(contest.ratios[0])} that of {contest.rivals[0]}{_interval_of(contest, 0)}."
    )


def _of_error_bars(trial: Trial, field: str, unit: str) -> str:
    def state(share: float) -> str:
        shown = round(share, 2)
        return "are too narrow" if shown < HOLDS[0] else "are wider than they need be" if shown > HOLDS[1] else "hold"

    if not len(by_lead := trial.coverages(field)):
        return ""
    coverage = float(by_lead.mean())
    overall = f"Its error bars {state(coverage)}: the truth lay in the 90% interval {coverage:.0%} of the time."
    if round(lowest := float(by_lead.min()), 2) < HOLDS[0] <= round(coverage, 2):
        overall += f" At the worst lead that falls to {lowest:.0%}."
    channel = trial.model["channels"][field]
    if (apart := channel.get("coverage_90_left_out")) is None:
        return overall
    error = f"{channel['mse_left_out'] ** 0.5:.3g}" + (f" {unit}" if is_worth_showing(unit) else "")
    bars = f"the bars {state(apart)}, with {apart:.0%}"
    return f"{overall} {LEFT_OUT.capitalize()}, its error over all leads is {error}, and {bars}."


def _against(ratio: float) -> str:
    if abs(ratio - 1) <= LEVEL:
        return "level with"
    if not 1 / 3 < ratio < 3:
        return f"{rounded(max(ratio, 1 / ratio), 2)} times {'smaller' if ratio < 1 else 'larger'} than"
    return f"{abs(ratio - 1):.0%} {'below' if ratio < 1 else 'above'}"


def _range_of(contest: Comparison, lead: int) -> str:
    """Word the interval of a ratio as `_against` words the ratio."""
    if contest.interval is None or not np.isfinite(ends := contest.interval[:, lead]).all():
        return ""
    low, high = ends
    if not (1 / 3 < contest.ratios[lead] < 3 or low < 1 < high):
        return "{} to {} times".format(*(rounded(end, 2) for end in sorted(np.maximum(ends, 1 / ends))))
    if low < 1 < high:
        return f"{1 - low:.0%} below to {high - 1:.0%} above"
    return "{:.0%} to {:.0%}".format(*sorted(abs(ends - 1)))


def _interval_of(contest: Comparison, lead: int) -> str:
    return f" (90% interval: {ends})" if (ends := _range_of(contest, lead)) else ""


def _cell(contest: Comparison, lead: int, label: str) -> Cell:
    if np.isnan(error := contest.ours[lead]):
        return Cell(label, "–", "", "", 0)
    if not contest.rivals[lead]:
        return Cell(label, f"{error:.3g}", "", "", 0)
    depth = int(np.searchsorted(SHADES, abs(1 - contest.ratios[lead])))
    shade = depth if contest.wins[lead] else -depth if contest.losses[lead] else 0
    remark = f"{_against(contest.ratios[lead])} {contest.rivals[lead]}"
    return Cell(label, f"{error:.3g}", remark, _range_of(contest, lead), shade)
