"""How far each dataset and run in a workspace has come."""

from collections.abc import Callable, Iterator

from enfpde.data.dataset import Dataset
from enfpde.messages.errors import InputError
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Item, Shelf, Workspace

Line = tuple[str, str, str, str]  # kind, name, contents, state


def status(workspace: Workspace) -> list[Line]:
    return [*_lines(workspace.datasets, _describe_dataset), *_lines(workspace.runs, _describe_run)]


def _lines(shelf: Shelf[Item], describe: Callable[[Item], tuple[str, str]]) -> Iterator[Line]:
    for name, path in shelf.paths().items():
        try:
            item = shelf.open(path)
        except InputError as error:
            yield shelf.kind, name, "", f"unreadable: {error}"
        else:
            contents, done = describe(item)
            yield shelf.kind, name, contents, done if item.finished else f"unfinished: {item.progress}"
    for name in shelf.successors.paths().keys() & shelf.paths().keys():
        yield shelf.kind, name, "", "its replacement is unfinished: give the --overwrite command again"


def _describe_dataset(dataset: Dataset) -> tuple[str, str]:
    grid = dataset.layout.grid
    contents = f"{grid.geometry} {'×'.join(map(str, grid.shape))}, {', '.join(dataset.layout.fields)}"
    return contents, "done: " + ", ".join(f"{count} {split}" for split, count in dataset.counts.items())


def _describe_run(run: Run) -> tuple[str, str]:
    evaluated = "evaluated" if (run.path / "report.json").exists() else "not evaluated"
    return f"{run.settings['model']} on {run.dataset['name']}", f"done: {evaluated}"
