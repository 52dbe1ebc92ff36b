"""A run's results for the terminal."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

PLACES = {"all": "", "kept": ", at the points that training had", "withheld": ", at the withheld points"}
LEFT_OUT = "at stations left out of the readings"
ROUNDING = 1e-13  # of a square error. A constant field has no more, and no winner.

Row = dict[str, Any]


def start_of(row: Row) -> str:
    return "frame 0" + (f" and the {row['history'] - 1} before it" if row["history"] > 1 else "")


def results_table(rows: list[Row], fields: list[str]) -> Table:
    """Lay out the scores for a terminal. The model's row leads each group of methods."""
    first = rows[0]
    spans = _spans(rows)
    table = Table(
        title=Text(" on ".join(dict.fromkeys([first["run"], first["dataset"]]))),
        caption=_caption(first, spans),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    headings = [f"{field}\n{heading}" for field in fields for heading in spans.values()]
    table.add_column("split")
    table.add_column("seen", justify="right")
    points = ["points"] * (first["points"] != "all")
    for heading in [*points, "method"]:
        table.add_column(heading)
    for heading in [*headings, f"relative\n{spans['t_in']}"]:
        table.add_column(Text(heading), justify="right")
    for group in _groups(rows):
        for row in group:
            figures = [row["channels"][field][f"mse_{span}"] for field in fields for span in spans]
            cells = ["–" if figure is None else f"{figure:.2e}" for figure in [*figures, row["relative_t_in"]]]
            style = "bold" if row is group[0] else None
            table.add_row(row["split"], _percent(row), *map(row.get, points), row["method"], *cells, style=style)
        table.add_section()
    return table


def remarks(rows: list[Row]) -> Iterator[str]:
    """Yield what the table does not show at a glance, on the test split."""
    spans = _spans(rows)
    for model, *baselines in _groups([row for row in rows if row["split"] == "test"]):
        facts = []
        for baseline in baselines:
            for field, channel in baseline["channels"].items():
                if won := [spans[span] for span in spans if _beats(channel, model["channels"][field], span)]:
                    where = f" ({', '.join(won)})" if len(spans) > 1 else ""
                    facts.append(f"{baseline['method']} beats the model on {field}{where}")
        if model.get("coverage_90_left_out") is not None:
            facts.append(f"the 90% interval covers {model['coverage_90_left_out']:.1%} {LEFT_OUT}")
        elif model["coverage_90"] is not None:
            facts.append(f"the 90% interval covers {model['coverage_90']:.1%}")
        if model["equivariance_error"] is not None and model["points"] != "withheld":
            facts.append(f"the equivariance error is {model['equivariance_error']:.1e}")
        if facts:
            yield f"On test with {_percent(model)} seen{PLACES[model['points']]}, {'; '.join(facts)}."


def _spans(rows: list[Row]) -> dict[str, str]:
    """Return the spans of leads that are scored, with their headings. Those of generated data are the paper's."""
    if all(channel["mse_t_out"] is None for row in rows for channel in row["channels"].values()):
        return {"t_in": "MSE"}
    if not rows[0]["imported"]:
        return {"t_in": "t_in", "t_out": "t_out"}
    return {"t_in": f"frames 0–{rows[0]['horizon'] - 1}", "t_out": "later"}


def _caption(row: Row, spans: dict[str, str]) -> str:
    if (frames := len(row["mse_by_lead"])) == 1:
        return "On steady designs."
    if spans["t_in"] == "t_in":
        return f"MSE from {start_of(row)}. t_in: frames 0–{row['horizon'] - 1}; t_out: the rest."
    return f"MSE over frames 0–{frames - 1}, from {start_of(row)}."


def _beats(channel: Row, other: Row, span: str) -> bool:
    ours = channel[f"mse_{span}"]
    theirs = other[f"mse_{span}"]
    share = other[f"relative_{span}"]  # which a field of zeros has none of
    return ours is not None and (theirs is None or (ours < theirs and (theirs if share is None else share) > ROUNDING))


def _groups(rows: list[Row]) -> list[list[Row]]:
    return [list(group) for _, group in groupby(rows, lambda row: (row["split"], row["observed"], row["points"]))]


def _percent(row: Row) -> str:
    return f"{100 * row['observed']:g}%"
