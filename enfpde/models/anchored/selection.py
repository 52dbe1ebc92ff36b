"""The record of why a fit took its form: `selection.json`, which the report shows."""

from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from enfpde.configuration.settings import Tree
from enfpde.messages.console import notice
from enfpde.training.devices import leads
from enfpde.workspace.staging import write_json


@dataclass
class SelectionLog:
    folder: Path  # the run's
    rounds: list[Tree] = field(default_factory=list)

    def add(self, when: str, measure: str, scores: dict[str, float], chosen: str) -> None:
        """Tell the user of one comparison of forms, and keep it."""
        listed = ", ".join(f"{form} {score:.3g}" for form, score in scores.items())
        notice(f"{when}, the {measure} is: {listed}. Going on with {chosen}.")
        finite = {form: score if isfinite(score) else None for form, score in scores.items()}
        self.rounds.append({"when": when, "measure": measure, "scores": finite, "chosen": chosen})
        if leads():
            write_json(self.folder / "selection.json", self.rounds)
