"""From an experiment's records to its table, and to a verdict on each claim."""

from collections.abc import Sequence

import pandas as pd

from enfpde.baselines import BASELINES
from enfpde.experiments.recipe import Claim, Experiment, TableRows
from enfpde.report.records import SPANS
from enfpde.report.sheets import NOTHING, Sheet, number, sheet_of, summarise_seeds
from enfpde.report.table import Row

GROUPS = ["field", "case", "split", "observed"]
NAMES = [*GROUPS, "method"]
REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
NOT_TESTED = "not tested"


def full_table(experiment: Experiment, records: Sequence[Row]) -> pd.DataFrame:
    """Return all the figures, with the rows that are compared next to each other."""
    figures = list(dict.fromkeys([*experiment.figures, *(claim.figure for claim in experiment.claims)]))
    table = summarise_seeds(pd.DataFrame(records).reindex(columns=[*NAMES, *figures]), NAMES, figures)
    orders = table[GROUPS].apply(lambda column: pd.factorize(column)[0]).assign(simple=table.method.isin(BASELINES))
    return table.loc[orders.sort_values(list(orders), kind="stable").index]


def results_sheet(experiment: Experiment, records: Sequence[Row]) -> Sheet:
    """Return the table of results, with the best simple baseline and the published methods that were not run."""
    table = full_table(experiment, records)
    first = experiment.figures[0]
    simple = table[table.method.isin(BASELINES)]
    best = simple.dropna(subset=first).sort_values(first, kind="stable").drop_duplicates(GROUPS)
    table = table.drop(simple.index.difference(best.index))
    names = [name for name in GROUPS if table[name].nunique() > 1] + ["method"]
    headings, rows = sheet_of(table, names, experiment.figures)
    headings = [experiment.varies if heading == "case" else heading for heading in headings]
    if not experiment.published:
        return Sheet(headings, rows)

    published = [NOTHING] * len(table)
    absent = []
    for entry in experiment.published:
        figures = " / ".join(number(value) for span in SPANS if (value := getattr(entry, span)) is not None) or NOTHING
        published = [figures if match else cell for match, cell in zip(_matches(table, entry), published, strict=True)]
        if entry.method not in set(table.method):
            row = pd.DataFrame([entry.model_dump() | {"method": f"{entry.method} (not run here)", "field": ""}])
            absent.append([*sheet_of(row, names, []).rows[0], *[NOTHING] * len(experiment.figures), figures])
    rows = [[*row, cell] for row, cell in zip(rows, published, strict=True)]
    return Sheet([*headings, "published"], rows + absent)


def claims_sheet(experiment: Experiment, records: Sequence[Row]) -> Sheet:
    table = full_table(experiment, records) if records else pd.DataFrame(columns=NAMES)
    headings = ["claim", "verdict", "measured", "published", "likelier cause"]
    rows = []
    for claim in experiment.claims:
        verdict, measured = _judge(claim, table)
        cause = claim.cause if verdict == NOT_REPRODUCED else ""
        rows.append([claim.text, verdict, measured, claim.published or NOTHING, cause or NOTHING])
    columns = slice(None if any(row[-1] != NOTHING for row in rows) else -1)
    return Sheet(headings[columns], [row[columns] for row in rows])


def _judge(claim: Claim, table: pd.DataFrame) -> tuple[str, str]:
    """Return the verdict on a claim and its figures.

    A forecast that blew up has no figure, and loses to any that has.
    """
    sides = [table[_matches(table, side)] for side in (claim.of, claim.below) if isinstance(side, TableRows)]
    if any(side.empty for side in sides):
        return NOT_TESTED, NOTHING
    ours, *others = (side.set_index("field")[claim.figure] for side in sides)
    limit = claim.below if isinstance(claim.below, float) else others[0].fillna(float("inf"))
    measured = []
    for field in ours.index:
        figures = " against ".join(number(side[field], figure=claim.figure) for side in [ours, *others])
        measured.append(f"{field}: {figures}" if len(ours) > 1 else figures)
    verdict = REPRODUCED if (ours < claim.times * limit).all() else NOT_REPRODUCED
    return verdict, "; ".join(measured)


def _matches(table: pd.DataFrame, selection: TableRows) -> pd.Series:
    wanted = {name: getattr(selection, name) for name in TableRows.model_fields}
    return (table[list(wanted)] == pd.Series(wanted)).all(axis=1)
