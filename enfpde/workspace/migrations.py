"""Runs of earlier format versions, as the present one would have recorded them. Their folders are never rewritten."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from enfpde.configuration.settings import Tree, merge
from enfpde.data.dataset import units_of_version_2

FORMAT_VERSION = 3
FORMS_OF_VERSION_2 = {"model.kernel.nugget": "steady", "model.linear.noise": "linear", "model.stepper.pace": "lattice"}


def migrate(record: Tree, weights: Path) -> Tree:
    """Return the contents of a `run.json` in the present format."""
    if record["format_version"] == 1:
        record = _from_version_1(record)
    if record["format_version"] == 2:
        record = _from_version_2(record, weights)
    return record


def _from_version_2(record: Tree, weights: Path) -> Tree:
    """Migrate a record of version 2. It names no form, but each form had a weight that the others lacked."""
    record = merge(record, {"dataset": {"covariates": [], "categories": {}, "survey": False, "moving": False}})
    if record["dataset"]["imported"]:
        record = merge(record, {"dataset": {"fields": units_of_version_2(record["dataset"]["fields"])}})
    if record["fit"]["model"] != "anchored":
        return record | {"format_version": 3, "form": None}
    form = None
    with suppress(OSError, BadZipFile, NotImplementedError), ZipFile(weights) as stored:  # or it is found to be damaged
        names = {name.removesuffix(".npy") for name in stored.namelist()}
        form = next((form for name, form in FORMS_OF_VERSION_2.items() if name in names), "anchors")
    settings: Tree = {"anchored": {"form": "auto", "length": None, "noise": {}, "covariance_steps": 250}}
    return merge(record, {"format_version": 3, "form": form, "fit": settings})


def _from_version_1(record: Tree) -> Tree:
    added: Tree = {"rank": 0, "baselines": ["persistence", "climatology", "damped-persistence", "dmd"]}
    added["ranges"] = {"plausible": {}, "natural": {}, "seen": {}}
    added["dataset"] = {"cell_means": False, "units": {}, "levels": {}, "masks": [], "withheld": False}
    added["dataset"] |= {"forcing": [], "forcing_fields": [], "vectors": [], "periodic": [], "own_meshes": False}
    added["dataset"]["imported"] = record["fit"]["anomalies"]
    added["fit"] = {(model := record["fit"]["model"]): _settings_of_version_1(model, record["fit"][model])}
    fit = {key: value for key, value in record["fit"].items() if key != "hedge"}
    return merge(added, record | {"fit": fit}, {"format_version": 2})


def _settings_of_version_1(model: str, recorded: Tree) -> Tree:
    """Return settings that say what a model then did, where there is now a choice."""
    phases = [name for name, each in recorded.items() if isinstance(each, dict) and "learning_rate" in each]
    settings: Tree = {
        phase: {"share": 1.0, "optimiser": "adam", "momentum": 0.9, "weight_decay": 0.0} for phase in phases
    }
    if model == "anchored":
        muon = {phase: {"optimiser": "muon", "momentum": 0.95} for phase in ("linear", "one_step", "multi_step")}
        lattice = {"use": "auto", "units": 6, "layers": 3, "steps": 6000, "batch": 4, "learning_rate": 2e-2}
        lattice |= settings["basis"] | {"passes": 20.0}
        return merge(settings, muon, {"network": True, "lattice": lattice})
    return settings | ({"encoder": {"quadrature": False}} if model == "paper" else {})
