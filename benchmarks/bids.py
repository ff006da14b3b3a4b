"""What the users' signals add to click and conversion rates on later days, beside Vowpal Wabbit.

Each contender learns from the days before an as-of day, and prices every impression of the seven days from it, with
no update and with the signals of the as-of day. The peer makes one pass in order of time. It gets our very rows and
hashed fields, without the signals and with all of them, and the conjunctions that we chose. Its learning rate is
tuned on the test days, which favours it. Intervals are 95%, from a bootstrap over users.
"""

import shutil
import tempfile
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from vowpalwabbit import Workspace

from conv_assets import response, stages
from conv_assets.examples import SIZES, Simulation, write_network
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Project
from conv_assets.project.inputs import Table
from conv_assets.project.settings import Settings
from conv_assets.response.affinity import ClickAffinity
from conv_assets.response.hashing import hash_texts
from conv_assets.response.labels import read_clicks, read_views
from conv_assets.response.past_signals import SignalSources
from conv_assets.response.sample import LabelledRows, hash_fields, is_signal
from conv_assets.response.training import SHARED, ResponseModels
from conv_assets.roster import read_roster
from conv_assets.seeds.delays import Delays

LEARNING_RATES = (0.1, 0.3, 1.0)
BANNER = "Reach New Heights"
"""The only banner of the GA4 store whose counts are credible."""


def all_signals(project: Project, views: pd.DataFrame) -> dict[str, np.ndarray]:
    """Every signal of these impressions' users on the as-of day, hashed. `user_signals` has only the chosen ones."""
    roster = read_roster(project)
    ids = [campaign.id for campaign in roster.campaigns.values()]
    sources = SignalSources(
        Profiles.open(project), People(None), Table(project, "campaign_vectors"), np.zeros_like
    )
    encoder, (user, users) = sources.encoder(ids), pd.factorize(views["user_id"])
    affinity = ClickAffinity.read(project.store.get("labelled_impressions").folder)
    campaign = pd.Index(ids).get_indexer(views["campaign_id"])
    return {
        name: hash_texts(pa.array(encoder.levels[name]))[
            codes[user, campaign] if codes.ndim == 2 else codes[user]
        ]
        for name, codes in encoder.read(pa.array(users), roster.as_of).codes(encoder.levels, affinity).items()
    }


def peer(
    train: LabelledRows, test: dict[str, np.ndarray], features: list[tuple[str, ...]]
) -> list[np.ndarray]:
    """Vowpal Wabbit's rates for the test rows, at each learning rate."""

    def write(path: Path, fields: Any, labels: np.ndarray) -> None:
        columns = {}
        for position, feature in enumerate(features):
            mixed = sum(fields[name].astype(np.int64) * (2 * place + 1) for place, name in enumerate(feature))
            columns[position] = (mixed * 31 + position) % 2**22  # it takes a number as a weight's index
        pd.DataFrame({"label": labels, "space": "|", **columns}).to_csv(
            path, sep=" ", header=False, index=False
        )

    results = []
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch, "train"), train.fields, np.where(train.label, 1, -1))
        write(Path(scratch, "test"), test, np.ones(len(test["campaign_id"]), int))
        for rate in LEARNING_RATES:
            options = f"--quiet --loss_function logistic -b 22 -l {rate} -f {scratch}/model"
            Workspace(f"{options} -d {scratch}/train").finish()
            Workspace(f"--quiet -t -i {scratch}/model -d {scratch}/test -p {scratch}/scores").finish()
            results.append(expit(np.loadtxt(f"{scratch}/scores") + np.log(train.rate.mean())))
    return results


def losses(rates: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    return -np.where(outcome, np.log(rates), np.log1p(-rates))


def contend(data: Path, as_of: date, views: pd.DataFrame, targets: list[str]) -> dict[str, pd.DataFrame]:
    """By target, the test rows' `user_id`, `outcome` and `is_known`, and each contender's rates."""
    priced = {}
    for name, user_signals in {"ours_without_signals": False, "ours": True}.items():
        project = Project.open(data, Settings.model_validate({"response": {"user_signals": user_signals}}))
        stages.build(project, ["user_signals"], as_of)
        priced[name] = response.predict(project, views)
    labelled, roster = project.store.get("labelled_impressions"), read_roster(project)
    signals, results = all_signals(project, views), {}
    for target in targets:
        trained = ResponseModels(project.store.get(f"{target}_model"))
        is_tested = views["clicked"].to_numpy() if target == "conversion" else np.ones(len(views), bool)
        outcome = views.loc[is_tested, "clicked" if target == "click" else "converted"].to_numpy()
        train = read_views(labelled)
        if target == "conversion":  # it cannot allow for delays, so it is spared the youngest clicks
            train = read_clicks(labelled, roster, Delays.open(project))
            train = train[train.maturity > 0.9]
        plain = [name for name in train.fields if not is_signal(name) and name != "request_id"]
        test = {
            name: values[is_tested]
            for name, values in (hash_fields(pa.table(views), plain) | signals).items()
        }
        chosen = (trained.personal_model(SHARED) or trained.model(SHARED)).features
        features = [*((name,) for name in test), *(feature for feature in chosen if len(feature) > 1)]
        rates = {name: rows.loc[is_tested, f"p_{target}"].to_numpy() for name, rows in priced.items()}
        if target == "click" and "truth" in views:
            rates["truth"] = views["truth"].to_numpy()
        blend = trained.blend(SHARED)
        rates["own_rate"] = (
            views.loc[is_tested, "campaign_id"].map(blend.own_rates).fillna(blend.overall_rate).to_numpy()
        )
        for name, offered in {
            "vowpal_wabbit_without_signals": [
                feature for feature in features if not any(map(is_signal, feature))
            ],
            "vowpal_wabbit": features,
        }.items():
            tried = peer(train, test, offered)
            rates[name] = tried[np.argmin([losses(candidate, outcome).sum() for candidate in tried])]
        user_ids = views.loc[is_tested, "user_id"].to_numpy()
        results[target] = pd.DataFrame(
            {"user_id": user_ids, "outcome": outcome, "is_known": test["user known"] != 0, **rates}
        ).assign(signals=", ".join(trained.facts.signals))
    return results


def summary(rows: pd.DataFrame) -> dict[str, Any]:
    """`above_ours` is a contender's log loss over ours, in percent."""
    contenders = rows.columns.drop(["user_id", "outcome", "is_known", "signals"])
    by_user = rows[contenders].apply(losses, outcome=rows["outcome"]).groupby(rows["user_id"]).sum()
    draws = np.random.default_rng(0).poisson(1, (400, len(by_user))) @ by_user.to_numpy()
    above = 100 * (draws / draws[:, [contenders.get_loc("ours")]] - 1)
    unknown = rows[~rows["is_known"]]
    return {
        "rows": len(rows),
        "positives": int(rows["outcome"].sum()),
        "known_share": round(rows["is_known"].mean(), 3),
        "signals": sorted(set(rows["signals"])),
        "unknown_predicted_and_observed": [round(unknown["ours"].sum(), 1), int(unknown["outcome"].sum())],
    } | {
        name: {
            "log_loss": round(by_user[name].sum() / len(rows), 5),
            "above_ours": round(100 * (by_user[name].sum() / by_user["ours"].sum() - 1), 2),
            "interval": np.percentile(above[:, position], [2.5, 97.5]).round(2).tolist(),
            "predicted_over_observed": round(rows[name].sum() / rows["outcome"].sum(), 3),
        }
        for position, name in enumerate(contenders)
    }


def week_of(views: pd.DataFrame, as_of: date) -> pd.DataFrame:
    days = views["timestamp"].dt.date
    return views[(days >= as_of) & (days < as_of + timedelta(7))].reset_index(drop=True)


def outage(data: Path, as_of: date, views: pd.DataFrame) -> dict[str, float]:
    """How far campaigns' mean prices move, in percent, when the most clicked one loses its last week's clicks.

    Each campaign is taken both as paying by the click and by the conversion.
    """
    project = Project.open(data)

    def prices() -> pd.DataFrame:
        rows = response.predict(project, views).eval("p_both = p_click * p_conversion")
        return rows.groupby("campaign_id")[["p_click", "p_both"]].mean()

    before, broken = prices(), views.loc[views["clicked"], "campaign_id"].mode()[0]
    for path in (data / "input/ad_events").iterdir():
        events = pd.read_parquet(path)
        is_lost = (events["campaign_id"] == broken) & (events["event"] == "click")
        is_lost &= events["timestamp"].dt.date.between(as_of - timedelta(7), as_of, "left")
        if is_lost.any():
            events[~is_lost].to_parquet(path)
    stages.build(project, ["user_signals"], as_of)
    moved = (100 * (prices() / before - 1)).abs().round(2)
    return {"largest_of_others": moved.drop(broken).max().to_dict(), "of_broken": moved.loc[broken].to_dict()}


def converted_clicks(events: pd.DataFrame) -> pd.Series:
    """The impressions whose click a conversion names, or else follows as the user's last on the campaign."""
    clicks, conversions = (
        events[events["event"] == kind].sort_values("timestamp") for kind in ("click", "conversion")
    )
    is_named = conversions["impression_id"].isin(clicks["impression_id"])
    unnamed = conversions.loc[~is_named, ["timestamp", "user_id", "campaign_id"]]
    last = pd.merge_asof(
        unnamed, clicks, on="timestamp", by=["user_id", "campaign_id"], tolerance=pd.Timedelta(days=30)
    )
    return pd.concat([conversions.loc[is_named, "impression_id"], last["impression_id"].dropna()])


def simulated(data: Path, size: str, seed: int) -> dict[str, Any]:
    """The logs go on for four weeks after the test week, so that its clicks' conversions are all in them."""
    network = replace(SIZES[size], weeks=13, new_campaigns=0, seed=seed)
    write_network(network, data)
    events, as_of = pd.read_parquet(data / "input/ad_events"), date(2025, 3, 3)
    truth = Simulation(network).impressions()[["impression_id", "clicked", "p_click"]]
    views = week_of(
        events[events["event"] == "view"].merge(truth.rename(columns={"p_click": "truth"})), as_of
    )
    views["converted"] = views["impression_id"].isin(converted_clicks(events))
    results = contend(data, as_of, views, ["click", "conversion"])
    return {target: summary(rows) for target, rows in results.items()} | {
        "outage": outage(data, as_of, views)
    }


def redrawn(data: Path, size: str, seed: int, follows_reading: bool) -> dict[str, Any]:
    """The simulation's impressions with other clicks: at 2%, or by the share of the user's activity on the topic."""
    write_network(replace(SIZES[size], weeks=9, new_campaigns=0, seed=seed), data)
    folder, as_of = data / "input/ad_events", date(2025, 3, 3)
    views = pd.read_parquet(folder).query("event == 'view'").reset_index(drop=True)
    truth = np.full(len(views), 0.02)
    if follows_reading:
        activity = pd.read_parquet(data / "input/activity", columns=["user_id", "category"]).dropna()
        shares = (
            activity["category"]
            .str.partition("/")[2]
            .groupby(activity["user_id"])
            .value_counts(normalize=True)
        )
        pairs = pd.MultiIndex.from_arrays([views["user_id"], views["campaign_id"].str.rpartition("-")[0]])
        truth = 0.01 + 0.15 * shares.reindex(pairs).fillna(0).to_numpy()
    clicked = np.random.default_rng(seed).random(len(views)) < truth
    shutil.rmtree(folder)
    pd.concat([views, views[clicked].assign(event="click")]).to_parquet(data / "input/ad_events.parquet")
    return summary(
        contend(data, as_of, week_of(views.assign(clicked=clicked, truth=truth), as_of), ["click"])["click"]
    )


def ga4_store(data: Path, shared: Path, weeks: int) -> dict[str, Any]:
    """The banner's impressions have no context but their time. A click belongs to the user's last view before it."""
    (data / "input").mkdir(parents=True)
    events = pd.read_parquet(shared / "ga4-store/banners.parquet").query(f"campaign_id == '{BANNER}'")
    events = events.drop_duplicates().sort_values("timestamp")
    events.to_parquet(data / "input/ad_events.parquet")
    (data / "input/activity.parquet").write_bytes((shared / "ga4-store/activity.parquet").read_bytes())
    (data / "input/creatives.csv").write_text(f"campaign_id,creative_id,text\n{BANNER},banner,{BANNER}\n")
    views, clicks = (
        events[events["event"] == kind].reset_index(drop=True) for kind in ("impression", "click")
    )
    matched = pd.merge_asof(
        clicks, views.reset_index(), on="timestamp", by="user_id", tolerance=pd.Timedelta(days=1)
    )
    views["clicked"] = views.index.isin(matched["index"])
    days = [date(2021, 1, 25) - timedelta(7 * week) for week in range(weeks)]
    return summary(pd.concat([contend(data, day, week_of(views, day), ["click"])["click"] for day in days]))


def main(
    shared: Path | None = None, only: str | None = None, size: str = "demo", seed: int = 0, weeks: int = 4
) -> dict[str, Any]:
    """With `--shared`, the last `--weeks` weeks of the GA4 store too. `--only` names one case of the result."""
    cases = {
        "simulated": partial(simulated, size=size, seed=seed),
        "clicks_follow_reading": partial(redrawn, size=size, seed=seed, follows_reading=True),
        "clicks_follow_nothing": partial(redrawn, size=size, seed=seed, follows_reading=False),
    }
    if shared:
        cases["ga4_store"] = partial(ga4_store, shared=shared, weeks=weeks)
    with tempfile.TemporaryDirectory() as scratch:
        return {name: case(Path(scratch, name)) for name, case in cases.items() if only in (None, name)}
