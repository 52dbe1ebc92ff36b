"""Run experiments, and write their results, tables and index into reports/PRESET."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from enfpde.experiments.measuring import Measurements
from enfpde.experiments.pictures import comparisons, latent_spaces
from enfpde.experiments.recipe import Experiment, load_experiment, shipped_experiments
from enfpde.experiments.tables import claims_sheet, full_table, results_sheet
from enfpde.experiments.work import ExperimentRunner
from enfpde.messages.console import notice
from enfpde.messages.errors import EnfpdeError, InputError
from enfpde.report.pages import Picture, page, versions
from enfpde.report.sheets import Sheet, as_csv
from enfpde.report.table import Row
from enfpde.training.devices import describe_device
from enfpde.workspace.locks import locked
from enfpde.workspace.staging import write_file, write_json

NO_CFDBENCH = (
    "Its data is not here. Download CFDBench as https://github.com/luo-yining/CFDBench describes, and name the folder "
    "that holds cavity, dam and cylinder: with CFDBENCH=FOLDER to make, or --cfdbench FOLDER to enfpde reproduce."
)


class ExperimentResult(NamedTuple):
    title: str
    sheets: list[Sheet]  # none if it was not run


def reproduce(sources: Sequence[str], seeds: Sequence[int], workshop: ExperimentRunner) -> Iterator[ExperimentResult]:
    """Run some experiments, or all the shipped ones. One that fails once they have started does not stop the others."""
    experiments = {
        Path(source).stem: load_experiment(source, workshop.preset) for source in sources or shipped_experiments()
    }
    if len(experiments) < len(set(sources)):
        raise InputError("Two of these experiments have the same name, and would share a folder. Rename one.")
    for name, experiment in experiments.items():
        try:
            workshop.require_solvers(experiment)
        except InputError as error:
            raise InputError(f"{name} cannot run, so nothing was started. {error}") from None
    reports = workshop.root / "reports" / workshop.preset
    failures = {}
    for name, experiment in experiments.items():
        notice(f"Experiment {name}", style="bold")
        try:
            with locked(reports / name):
                outcome = _conduct(experiment, list(dict.fromkeys(seeds or experiment.seeds)), workshop, reports / name)
        except EnfpdeError as error:
            failures[name] = error
            notice(f"{name} stopped: {error}" if len(experiments) > 1 else f"{name} stopped.", style="red")
        else:
            sections = [json.loads(path.read_bytes()) for path in sorted(reports.glob("*/section.json"))]
            write_file(
                reports / "index.html", page("index", title=f"Experiments at {workshop.preset}", sections=sections)
            )
            notice(f"Wrote {reports / 'index.html'}.")
            yield outcome
    if failures:
        kind = type(next(iter(failures.values())))
        raise kind("\n".join(f"{name}: {failure}" for name, failure in failures.items()))


def _conduct(experiment: Experiment, seeds: list[int], workshop: ExperimentRunner, folder: Path) -> ExperimentResult:
    measured = Measurements(experiment, folder)
    for entry in workshop.entries(experiment, seeds):
        measured.add(entry)
    records = measured.records
    if not records:
        notice(f"Not run. {NO_CFDBENCH}", style="yellow")
        if not (folder / "result.json").exists():
            _write_section(folder, experiment, claims_sheet(experiment, []), not_run=NO_CFDBENCH)
        return ExperimentResult(experiment.title, [])

    machine = {"device": describe_device()} | versions()
    write_file(folder / "result.json", _result(workshop.preset, machine, records))
    sheet = results_sheet(experiment, records)
    claims = claims_sheet(experiment, records)
    write_file(folder / "table.csv", as_csv(full_table(experiment, records)))
    write_file(folder / "table.md", sheet.markdown())
    pictures: list[Picture] = [latent_spaces(measured.contexts)] if measured.contexts else []
    if experiment.filmstrip:
        pictures += comparisons(experiment, measured.entries, pd.DataFrame(records))
    for index, picture in enumerate(pictures, 1):
        write_file(folder / f"figure-{index}.png", picture.png)
    _write_section(folder, experiment, claims, sheet=sheet, pictures=pictures, pages=measured.pages, machine=machine)
    return ExperimentResult(experiment.title, [sheet, claims])


def _write_section(folder: Path, experiment: Experiment, claims: Sheet, not_run: str = "", **contents: Any) -> None:
    html = page("section", name=folder.name, experiment=experiment, claims=claims, not_run=not_run, **contents)
    heading = {"name": folder.name, "title": experiment.title, "rank": experiment.rank, "run": not not_run}
    write_json(folder / "section.json", heading | {"html": html})


def _result(preset: str, machine: Row, records: list[Row]) -> str:
    """Small enough to keep in git: four digits, no curves, and a line for each record."""

    def short(value: Any) -> Any:
        return float(f"{value:.4g}") if isinstance(value, float) else value

    lines = (
        {key: short(value) for key, value in each.items() if key not in ("by_lead", "spectra", "points")}
        for each in records
    )
    head = json.dumps({"preset": preset, "machine": machine})
    return head[:-1] + ', "records": [\n' + ",\n".join(map(json.dumps, lines)) + "\n]}\n"
