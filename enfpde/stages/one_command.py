"""The run behind `interpolate` and `fill`: one that is named, or one that is fitted on all of their input."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from enfpde.data.readers.formats import Input
from enfpde.data.readers.options import ImportOptions
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.report.backtest import held_out_errors
from enfpde.report.summary import surprises
from enfpde.stages import fit, importing
from enfpde.stages.fit.plan import plan_fit
from enfpde.stages.forecast.output.files import PICTURES, require_writable
from enfpde.workspace.runs import RECALLED, Run
from enfpde.workspace.shelves import Workspace

LARGE_FRAME = 2**15  # points, from which learning dynamics would take most of the time and memory


@dataclass(frozen=True, eq=False)
class Job:
    inputs: Sequence[Input]
    options: ImportOptions
    workspace: Workspace
    out: Path | None = None
    plot: Path | None = None
    run: str | None = None
    name: str | None = None  # of the dataset and the run
    overwrite: bool = False

    @property
    def sources(self) -> list[Input]:
        """The inputs, with any files that --covariate names."""
        return importing.with_covariate_files(self.inputs, self.options)[0]

    @property
    def stamp(self) -> str:
        """A text that changes when any of the files does."""
        return importing.stamp(self.options.with_stations(self.sources))

    @property
    def reading_options(self) -> ImportOptions:
        """The options that a run takes for new files."""
        return ImportOptions(**{key: getattr(self.options, key) for key in (*RECALLED, "stations")})

    def require_writable(self, suffixes: tuple[str, ...], more_inputs: Sequence[Input | None] = ()) -> None:
        """Refuse an output that could not be written, before the fit has taken its time."""
        inputs = self.options.with_stations([*self.sources, *more_inputs])
        files = [each for each in inputs if isinstance(each, Path)]
        for path, allowed in ((self.out, suffixes), (self.plot, PICTURES)):
            if path:
                require_writable(path, allowed, files, self.overwrite)

    @cached_property
    def picture(self) -> Path | None:
        """Where to draw: by default beside the output, unless a user's own file stands there."""
        if self.plot or not self.out:
            return self.plot
        try:
            require_writable(path := self.out.with_suffix(".png"), PICTURES, [], False)
        except InputError:
            notice(f"{path} is another file, so no picture is drawn. Name one with {Option.PLOT}.", "yellow")
            return None
        return path

    def fitted(self) -> FittedRun:
        """Return the run, after any import and fit that are still to do."""
        run = self._fitted() if self.run is None else self.workspace.runs.finished(self.run)
        if run.steady:
            raise InputError(f"{run.name} is of a steady study, whose designs are given to `enfpde forecast`.")
        return FittedRun(run)

    def _fitted(self) -> Run:
        name = self.name or self._name_by_content()
        overwrite = self.overwrite and self.name is not None
        dataset = importing.import_data(self.inputs, name, self.options, self.workspace, overwrite)
        for line in surprises(dataset.account or {"lost": [], "notes": []}):
            if not line.startswith(("Split ", "Not kept: rows, no value")):
                notice(line)
        # These commands look between the readings, where dynamics have no say. Only the linear form's modes can help.
        form = "kriging" if len(dataset.layout.grid.coordinates) > LARGE_FRAME else "auto"
        settings = {"fit": {"all_data": True, "anchored": {"network": False, "form": form}}}
        plan = plan_fit(fit.recipe_of(dataset, self.workspace, None, settings), dataset.layout, dataset.symmetry)
        return fit.fit(plan, dataset, self.workspace, name, overwrite)

    def _name_by_content(self) -> str:
        """Return a name by which the same command finds its earlier work. Other data or flags get another."""
        stem = self.inputs[0].resolve().stem if self.inputs and isinstance(self.inputs[0], Path) else "data"
        digest = hashlib.sha256((self.stamp + self.options.model_dump_json()).encode())
        return "-".join([*re.findall(r"\w+", stem[:80]), digest.hexdigest()[:8]])


def tell_held_out_error(run: Run, tasks: Sequence[str]) -> None:
    if run.settings["model"] == "anchored":
        for sentence in held_out_errors(run.backtest, tasks, run.units):
            notice(sentence)
