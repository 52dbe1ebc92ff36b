"""An experiment's pictures, in which all its methods stand side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from enfpde.experiments.probes import Contexts
from enfpde.experiments.recipe import Experiment
from enfpde.experiments.work import Entry
from enfpde.report import charts
from enfpde.report.figures import ExampleForecast, filmstrip
from enfpde.report.pages import Picture
from enfpde.report.plots import plot
from enfpde.report.run_page import error_pictures
from enfpde.report.views import View

PERPLEXITY = 30  # scikit-learn's default for t-SNE


def comparisons(experiment: Experiment, entries: Sequence[Entry], records: pd.DataFrame) -> Iterator[Picture]:
    """Cases whose labels are numbers share one chart, and only the last is shown in full."""
    records = records[records.split == "test"]
    cases = {case: list(own) for case, own in groupby(entries, lambda entry: entry.case)}
    if (amounts := pd.to_numeric(records.case, errors="coerce")).notna().all():
        layout = entries[-1].evaluation.dataset.layout
        whole = records[records.observed == 1]  # the last case first, so that colours are those of its own charts
        whole = whole.sort_values("case", key=lambda case: case != entries[-1].case, kind="stable")
        against = charts.error_against(whole, layout, amounts, experiment.varies)
        yield Picture.of(f"Test error against {experiment.varies}.", plot(against))
        cases = dict([cases.popitem()])
    for case, own in cases.items():
        firsts = [entry for entry in own if entry.seed == own[0].seed]
        evaluation = own[0].evaluation
        logs = {entry.method: entry.evaluation.run.log for entry in firsts}
        errors = error_pictures(records[records.case == case], evaluation.dataset.layout, evaluation.horizon, logs)
        for picture in [*errors, *_filmstrips(experiment, firsts)]:
            yield picture._replace(
                caption=(f"{experiment.varies.capitalize()}: {case}. " if case else "") + picture.caption
            )


def _filmstrips(experiment: Experiment, entries: Sequence[Entry]) -> Iterator[Picture]:
    layout = entries[0].evaluation.dataset.layout
    for fraction in dict.fromkeys([1.0, experiment.fractions[-1]]):
        forecasts: dict[str, np.ndarray] = {}
        for entry in entries:
            leads, truth, own, grid = entry.evaluation.example(fraction, experiment.filmstrip)
            forecasts |= {entry.label_of(method): frames for method, frames in own.items()}
        title = f"The first test window, {100 * fraction:g}% seen, seed {entries[0].seed}"
        for channel, field in enumerate(layout.fields):
            for errors, caption in enumerate([f"Truth and forecasts of {field}.", "Their errors."]):
                yield Picture.of(
                    caption,
                    filmstrip(
                        View(entry.evaluation.run, grid),
                        ExampleForecast(leads, truth, forecasts, grid),
                        channel,
                        bool(errors),
                        title,
                    ),
                )


def latent_spaces(contexts: Mapping[str, Contexts]) -> Picture:
    figure = Figure(figsize=(3.6 * len(contexts) + 1, 3.7), layout="constrained")
    for panel, (method, means) in zip(
        figure.subplots(1, len(contexts), squeeze=False)[0], contexts.items(), strict=True
    ):
        flat = means.reshape(-1, means.shape[-1])
        frames = np.indices(means.shape[:2])[1]
        places = TSNE(perplexity=min(PERPLEXITY, len(flat) / 4), random_state=0).fit_transform(flat)
        panel.plot(*places.reshape(*frames.shape, 2).T, color="0.8", linewidth=0.6, zorder=0)
        dots = panel.scatter(*places.T, s=14, c=frames.ravel())
        panel.set(xticks=[], yticks=[], xlabel="t-SNE, no unit")
        panel.set_title(method, parse_math=False, fontsize="medium")
    figure.colorbar(dots, ax=figure.axes, label="frame")
    return Picture.of("t-SNE of the mean context of val frames. A line joins the frames of a trajectory.", figure)
