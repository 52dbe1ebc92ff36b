"""A sensor network in use, on measured data: operations.py FOLDER WORKDIR [CASE]...

FOLDER is as for measured.py, whose runs these are. Results go to benchmarks/results/operations.json.
"""

import json
import time
from argparse import ArgumentParser
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from measured import SETS
from scipy.spatial import KDTree

import enfpde
from enfpde.cli.process import prepare_process
from enfpde.inference.distribution import HALF_WIDTH_90

RESULT = Path(__file__).resolve().parent / "results" / "operations.json"
PLACE = ["lon", "lat"]
TRIALS, FAULTY = 12, 12  # the second of 120 stations
FAULTS = {
    "wild": lambda log, rng: log.t2m + rng.normal(0, 30, len(log)),
    "offset": lambda log, rng: log.t2m + 15,
    "celsius": lambda log, rng: log.t2m - 273.15,
    "stuck": lambda log, rng: log.groupby(PLACE).t2m.transform("first"),
}


@cache
def fitted(name):
    """The model, what it was fitted on, and any hidden truth."""
    source = SETS[name]
    workdir = arguments.workdir
    data, hidden = (
        source.split(arguments.folder / source.file) if source.split else (arguments.folder / source.file, None)
    )
    tree = enfpde.import_data(data, name, cycle=source.cycle, workdir=workdir)
    return enfpde.fit(name, name=name, workdir=workdir), (data if source.split else tree), hidden


def stations():
    """With the hours of the test split, and 400 points of the grid."""
    model, log, hidden = fitted("era5-stations")
    hidden = hidden.iloc[:, np.random.default_rng(0).permutation(hidden.shape[1])[:400]]
    return model, log, hidden, hidden.index[int(0.8 * len(hidden)) :], hidden.columns.to_frame(index=False)


def faults():
    """The MSE of the field now, against that without the faulty sensors, from one hour and from twelve."""
    model, log, hidden, hours, at = stations()
    figures = {}
    rejected = arguments.workdir / "rejected.csv"
    places = log[PLACE].drop_duplicates()
    for length in (1, 12):
        rng = np.random.default_rng(0)
        errors = []
        wrongly = []
        for now in hours[np.linspace(11, len(hours) - 1, TRIALS).astype(int)]:
            own = log[log.time.between(now - pd.Timedelta(hours=11), now)]
            bad = pd.MultiIndex.from_frame(own[PLACE]).isin(places.sample(FAULTY, random_state=rng).to_numpy().tolist())
            logs = {"without": own[~bad]} | {
                kind: own.assign(t2m=own.t2m.where(~bad, fault(own, rng))) for kind, fault in FAULTS.items()
            }
            errors.append({})
            for kind, each in logs.items():
                each = each[each.time > now - pd.Timedelta(hours=length)]
                forecast = model.forecast(each, leads=0, at=at, rejected=rejected)
                errors[-1][kind] = np.mean((forecast.t2m.values[0] - hidden.loc[now].values) ** 2)
                if kind == "without":
                    wrongly.append(len(pd.read_csv(rejected)) / len(each))
        means = pd.DataFrame(errors).mean()
        figures |= {f"{kind}, {length} h": means[kind] / means["without"] for kind in FAULTS}
        figures[f"sound set aside, {length} h"] = np.mean(wrongly)
    return figures


def extremes():
    """A station and its nearest six all read 8 K more in the last hour. The share of those readings that is kept."""
    model, log, _, hours, at = stations()
    figures = {}
    rejected = arguments.workdir / "rejected.csv"
    for length in (1, 12):
        rng = np.random.default_rng(0)
        kept = []
        for now in hours[np.linspace(11, len(hours) - 1, TRIALS).astype(int)]:
            own = log[log.time.between(now - pd.Timedelta(hours=length - 1), now)].assign(hot=False)
            last = own[own.time == now]
            flat = last[PLACE].to_numpy() * [np.cos(np.radians(54)), 1]
            own.loc[last.index[KDTree(flat).query(rng.choice(flat), 7)[1]], "hot"] = True
            model.forecast(own.assign(t2m=own.t2m + 8 * own.hot), leads=0, at=at, rejected=rejected)
            kept.append(1 - pd.read_csv(rejected).hot.astype(bool).sum() / 7)
        figures[f"kept, {length} h"] = np.mean(kept)
    return figures


def hourly():
    """All 744 hours, one at a time. The first four fifths are those that the model learned from."""
    model, log, hidden, hours, at = stations()
    state = arguments.workdir / "state.npz"
    covered = {}
    seconds = []
    for now, own in log.groupby("time"):
        start = time.perf_counter()
        forecast = model.forecast(own, leads=[0, 6], at=at, state=state if seconds else None, save_state=state)
        seconds.append(time.perf_counter() - start)
        misses = abs(forecast.t2m - hidden.reindex(forecast.time.values).values)
        covered[now] = (misses <= HALF_WIDTH_90 * forecast.t2m_std).where(misses.notnull()).mean("point").values
    whole = model.forecast(log, leads=[0, 6], at=at)
    covered = pd.DataFrame(covered).T
    return {
        "difference in stds": float((abs(whole.t2m - forecast.t2m) / whole.t2m_std).max()),
        **{f"coverage at {lead} h": covered[index].mean() for index, lead in enumerate((0, 6))},
        **{f"test coverage at {lead} h": covered.loc[hours, index].mean() for index, lead in enumerate((0, 6))},
        "seconds, first days": np.median(seconds[:48]),
        "seconds, last days": np.median(seconds[-48:]),
    }


def members():
    """The coverage of their 90% interval, for the mean over the area and for the highest value of the next day."""
    model, log, hidden, hours, at = stations()
    inside = []
    for now in hours[:-24:3]:
        own = log[log.time.between(now - pd.Timedelta(hours=5), now)]
        drawn = model.forecast(own, leads=range(1, 25), at=at, members=200).t2m_members
        truth = drawn[0].copy(data=hidden.loc[drawn.time.values].values)
        inside.append({})
        for name, of in {"area mean": lambda t: t.mean("point"), "daily maximum": lambda t: t.max("time")}.items():
            low, high = of(drawn).quantile([0.05, 0.95], "member").values
            inside[-1][name] = np.mean((low <= of(truth).values) & (of(truth).values <= high))
    return pd.DataFrame(inside).mean().to_dict()


def placement():
    """The test MSE of a whole field from the chosen sensors. Of the jet it takes u alone, as the peers do."""
    figures = {}
    workdir = arguments.workdir
    for name, field in (("sst", "ssta"), ("jet", "u")):
        tree = enfpde.import_data(
            arguments.folder / SETS[name].file, f"{name}-{field}", variables=field, workdir=workdir
        )
        model = enfpde.fit(tree, name=f"{name}-{field}", workdir=workdir)
        frames = tree["test"][field].isel(trajectory=0, drop=True).load()
        sites = model.place(30)
        axes = frames.dims[1:]
        for count in (3, 10, 30):
            chosen = frames.sel({axis: sites[axis][:count].to_xarray() for axis in axes}, method="nearest")
            table = chosen.to_dataframe().reset_index().drop(columns="index").rename(columns={"time": "trajectory"})
            forecast = model.forecast(table, 0, std=False)[field].isel(time=0)
            figures[f"{name}, {count} sensors"] = mse = np.nanmean(
                (forecast.transpose(..., *axes).values - frames.values) ** 2
            )
            figures[f"{name}, {count}: expected over measured RMS"] = (
                sites[f"{field}_expected_rms"][count - 1] / mse**0.5
            )
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    model.place(30, among={axis: rng.uniform(*frames[axis].values[[0, -1]], 100_000) for axis in axes})
    return figures | {"seconds for 100,000 candidates": time.perf_counter() - start}


def sound():
    """The share of the readings that is set aside in twelve frames of other measured data, at up to 200 points."""
    figures = {}
    rejected = arguments.workdir / "rejected.csv"
    for name in ("sst", "jet", "pm10", "radar"):
        model, data, _ = fitted(name)
        if isinstance(data, pd.DataFrame):
            log = data[data.time >= data.time.quantile(0.8)]
        else:
            log = data["test"].to_dataset().isel(trajectory=0, drop=True).to_dataframe().dropna().reset_index()
            places = log.groupby([axis for axis in ("lon", "lat", "x", "y") if axis in log]).ngroup()
            log = log[places.isin(np.random.default_rng(0).permutation(places.max() + 1)[:200])]
        counts = []
        for _, own in list(log.groupby(log.time.factorize(sort=True)[0] // 12))[:TRIALS]:
            model.forecast(own, leads=0, at=own[:1], rejected=rejected)
            counts.append([len(pd.read_csv(rejected).drop_duplicates(list(own))), len(own)])
        figures[name] = np.divide(*np.sum(counts, axis=0))
    return figures


CASES = {case.__name__: case for case in (faults, sound, extremes, hourly, members, placement)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    prepare_process()
    for case in arguments.cases:
        figures = {key: float(f"{value:.3g}") for key, value in CASES[case]().items()}
        results = (json.loads(RESULT.read_bytes()) if RESULT.exists() else {}) | {case: figures}
        RESULT.write_text(json.dumps(results, indent=1) + "\n")
        print(case, figures)
