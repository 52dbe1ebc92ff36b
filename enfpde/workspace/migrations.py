"""Runs of earlier format versions, as the present one would have recorded them. Their folders are never rewritten."""

from enfpde.settings import Tree, merge

FORMAT_VERSION = 2


def migrated(record: Tree) -> Tree:
    """The contents of a `run.json`."""
    return _from_version_1(record) if record["format_version"] == 1 else record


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
    """What a model then did, where there is now a choice."""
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
