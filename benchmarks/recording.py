"""The command line of a benchmark that has several cases: WORKDIR [CASE]..."""

import json
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from enfpde.cli.process import prepare_process


def record_cases(description, cases, measure, result):
    """Run `measure(case, workdir)` on the cases that are asked for, and merge each one's figures into `result`."""
    parser = ArgumentParser(description=description)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("cases", nargs="*", default=list(cases))
    arguments = parser.parse_args()
    prepare_process()
    arguments.workdir.mkdir(parents=True, exist_ok=True)
    for case in arguments.cases:
        figures = round_figures(measure(case, arguments.workdir))
        earlier = json.loads(result.read_bytes()) if result.exists() else {}
        result.write_text(json.dumps(earlier | {case: figures}, indent=1) + "\n")
        print(case, figures)


def round_figures(figures):
    """Return a number, or each of those in a list or a dictionary, to three digits."""
    if isinstance(figures, dict):
        return {key: round_figures(value) for key, value in figures.items()}
    if isinstance(figures, str):
        return figures
    return [round_figures(each) for each in figures] if np.ndim(figures) else float(f"{float(figures):.3g}")
