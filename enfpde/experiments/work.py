"""The datasets and runs that an experiment needs. Those that exist are used again."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from enfpde.configuration.recipes import DEFAULT_PRESET, load_recipe
from enfpde.configuration.settings import Tree, flatten, merge
from enfpde.data.dataset import Dataset
from enfpde.data.readers.options import ImportOptions
from enfpde.experiments.recipe import Data, Experiment, ExperimentCase, Method
from enfpde.messages.console import notice
from enfpde.messages.errors import ComputationError, InputError
from enfpde.stages.evaluate import Evaluation
from enfpde.stages.fit import fit, recipe_of
from enfpde.stages.fit.plan import plan_fit
from enfpde.stages.generate import generate, require_solver
from enfpde.stages.generate.plan import GeneratePlan, plan_generate
from enfpde.stages.importing import import_data
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.stopping import postponed

TIMED = "timed"  # the fit preset that stands for quick: every model trains for as many seconds


class Entry(NamedTuple):
    """One run in one case."""

    case: str
    method: str
    seed: int
    evaluation: Evaluation

    def label_of(self, method: str) -> str:
        """Return the experiment's label for a report's name of the model, or of a variant of it."""
        return method.replace(self.evaluation.run.settings["model"], self.method, 1)


@dataclass(frozen=True)
class ExperimentRunner:
    root: Path
    preset: str
    cfdbench: Path | None = None

    def __post_init__(self) -> None:
        if self.cfdbench is not None and not self.cfdbench.is_dir():
            raise InputError(
                f"--cfdbench {self.cfdbench} is no folder. Name the one that holds cavity, dam or cylinder."
            )

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.root)

    def has_data(self, case: ExperimentCase) -> bool:
        return all(data is None or data.recipe or self._folder(data) for data in (case.data, case.scored_on))

    def entries(self, experiment: Experiment, seeds: Sequence[int]) -> Iterator[Entry]:
        for case in filter(self.has_data, experiment.cases):
            dataset = self.dataset(case.data)
            scored = self.dataset(case.scored_on) if case.scored_on else dataset
            for label, method in experiment.methods_on(case).items():
                for seed in seeds:
                    run = self._fitted(dataset, method, merge(experiment.fit, method.fit, {"seed": seed}))
                    yield Entry(case.label, label, seed, Evaluation.of(run, scored, self.workspace, experiment.history))

    def dataset(self, data: Data) -> Dataset:
        if data.recipe is None:
            return import_data([self._folder(data)], f"cfdbench-{data.cfdbench}", ImportOptions(), self.workspace)
        return generate(self._plan(data), self.workspace, self._name(data))

    def require_solvers(self, experiment: Experiment) -> None:
        wanted = (data for case in experiment.cases for data in (case.data, case.scored_on) if data and data.recipe)
        for data in {(data.recipe, data.name): data for data in wanted}.values():
            try:
                plan = self._plan(data)
            except InputError:  # which stops that experiment alone, in its turn
                continue
            require_solver(plan, self.workspace, self._name(data))

    def _plan(self, data: Data) -> GeneratePlan:
        assert data.recipe is not None
        return plan_generate(load_recipe(data.recipe, self.preset, {"generate": data.generate}))

    def _name(self, data: Data) -> str | None:
        return data.name and data.name + (f"-{self.preset}" if self.preset != DEFAULT_PRESET else "")

    def _folder(self, data: Data) -> Path | None:
        places = [] if self.cfdbench is None else [self.cfdbench.resolve(), *self.cfdbench.resolve().iterdir()]
        return next((place for place in places if place.is_dir() and place.name.lower() == data.cfdbench), None)

    def _fitted(self, dataset: Dataset, method: Method, settings: Tree) -> Run:
        preset = TIMED if self.preset == DEFAULT_PRESET else self.preset
        recipe = recipe_of(dataset, self.workspace, preset, {"fit": settings})
        plan = plan_fit(recipe, dataset.layout, dataset.symmetry)
        budget = f"{plan.choices.seconds:g}s" if plan.choices.seconds else ""
        name = "-".join(filter(None, [plan.run_name(dataset.name), method.tag, budget]))
        if (path := self.workspace.runs.path_for(name)).exists() and Run(path).finished:
            return fit(plan, dataset, self.workspace, name)  # which only checks its settings
        assignments = [f"--set=fit.{key}={json.dumps(value)}" for key, value in flatten(settings).items()]
        _command("fit", dataset.name, f"--preset={preset}", f"--name={name}", *assignments, f"--workdir={self.root}")
        return Run(path)


def _command(*arguments: str) -> None:
    """Run a command in a process of its own, whose memory is then that of this fit alone."""
    notice(line := shlex.join(["enfpde", *arguments]), style="bold")
    command = [sys.executable, "-m", "enfpde", *arguments]
    with postponed() as stops, subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not stops:
            time.sleep(0.1)
        child.terminate()
    if (code := child.returncode) != 0:
        error = InputError if code == InputError.exit_code else ComputationError
        raise error(f"`{line}` failed with status {code}. Mend the cause above, and run again to continue.")
