"""Scoring an experiment's runs, into records: one for each method, seed, case, split, share seen and field."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from enfpde.experiments import probes
from enfpde.experiments.recipe import Experiment
from enfpde.experiments.work import Entry
from enfpde.report.records import records_of
from enfpde.report.table import Row
from enfpde.workspace.locks import locked
from enfpde.workspace.staging import write_file


@dataclass
class Measurements:
    experiment: Experiment
    folder: Path  # for the runs' pages
    entries: list[Entry] = field(default_factory=list)
    records: list[Row] = field(default_factory=list)
    contexts: dict[str, probes.Contexts] = field(default_factory=dict)
    pages: list[str] = field(default_factory=list)
    _baselines: dict[str, list[list[Row]]] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        evaluation = entry.evaluation
        fractions = self.experiment.fractions
        conditions = list(product(self.experiment.splits, fractions))
        with locked(evaluation.run.path):
            own = [evaluation.rows(*condition, "model") for condition in conditions]
            if entry.case not in self._baselines:  # they are the same for all its runs
                self._baselines[entry.case] = [evaluation.rows(*condition, "baselines") for condition in conditions]
                self._record(self._baselines[entry.case], {"case": entry.case, "seed": None})
        labelled = [[row | {"method": entry.label_of(row["method"])} for row in rows] for rows in own]
        self._record(labelled, {"case": entry.case, "seed": entry.seed} | self._probed(entry))

        rows = [row for pair in zip(own, self._baselines[entry.case], strict=True) for part in pair for row in part]
        self.pages.append(f"{evaluation.run.name} on {evaluation.dataset.name}.html")
        write_file(self.folder / self.pages[-1], evaluation.page(rows, list(fractions)))
        self.entries.append(entry)

    def _record(self, groups: list[list[Row]], more: Row) -> None:
        by_field = not any(figure.startswith("step_") for figure in self.experiment.figures)
        self.records += [more | record for rows in groups for row in rows for record in records_of(row, by_field)]

    def _probed(self, entry: Entry) -> Row:
        evaluation = entry.evaluation
        wanted = self.experiment.figures
        figures = {f"training_{name}": evaluation.run.cost.get(name) for name in ("seconds", "megabytes", "cores")}
        figures["parameters"] = probes.parameters(evaluation)
        if any(figure.endswith("milliseconds") for figure in wanted):
            figures |= probes.timings(evaluation)
        if "disorder" in wanted and (contexts := probes.mean_contexts(evaluation)) is not None:
            figures["disorder"] = probes.disorder(contexts)
            self.contexts.setdefault(entry.method, contexts)
        return figures
