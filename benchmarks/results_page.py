"""Write docs/results.md from the result files that are kept: python benchmarks/results_page.py [WORKDIR].

The quick results in WORKDIR, if one is named, first replace the kept ones.
"""

import json
import shutil
import sys
from pathlib import Path

from jinja2 import StrictUndefined, Template

from enfpde.experiments.recipe import load_experiment, shipped_experiments
from enfpde.experiments.tables import claims_sheet, results_sheet

HERE = Path(__file__).resolve().parent
KEPT, PAGE = HERE / "results" / "experiments", HERE.parent / "docs" / "results.md"


def section(name):
    experiment = load_experiment(name)
    path = KEPT / f"{name}.json"
    records = json.loads(path.read_bytes())["records"] if path.exists() else []
    return {
        "name": name,
        "experiment": experiment,
        "results": results_sheet(experiment, records) if records else None,
        "claims": claims_sheet(experiment, records),
    }


def page():
    sections = list(map(section, shipped_experiments()))
    verdicts = [row[1] for each in sections for row in each["claims"].rows]
    text = (HERE / "results_page.md").read_text(encoding="utf-8")
    return Template(text, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True).render(
        sections=sections, verdicts=verdicts
    )


if __name__ == "__main__":
    for workdir in sys.argv[1:]:
        for result in Path(workdir).glob("reports/quick/*/result.json"):
            if result.parent.name in shipped_experiments():
                shutil.copy(result, KEPT / f"{result.parent.name}.json")
    PAGE.write_text(page(), encoding="utf-8")
