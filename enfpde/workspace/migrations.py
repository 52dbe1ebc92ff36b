"""Runs of earlier format versions, as the present one would have recorded them. Their folders are never rewritten."""

from enfpde.settings import Tree, merge

FORMAT_VERSION = 2


def migrated(record: Tree) -> Tree:
    """The contents of a `run.json`."""
    return _from_version_1(record) if record["format_version"] == 1 else record


def _from_version_1(record: Tree) -> Tree:
    added: Tree = {"rank": 0, "baselines": ["persistence", "climatology", "damped-persistence", "dmd"]}
    added["ranges"] = {"plausible": {}, "natural": {}}
    added["dataset"] = {"cell_means": False}
    if record["fit"]["model"] == "anchored":
        added["fit"] = {"anchored": {phase: {"momentum": 0.95} for phase in ("linear", "one_step", "multi_step")}}
        added["fit"]["anchored"]["network"] = True
    fit = {key: value for key, value in record["fit"].items() if key != "hedge"}
    return merge(added, record | {"fit": fit}, {"format_version": 2})
