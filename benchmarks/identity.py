"""What linking ids gains, whether it leaks, and what it costs.

`accuracy` spreads each simulated user over two to four cookies, one for each day. A user signs in on the day's cookie
when they convert, and on one other active day in ten. The logs are cut 28 days before their end, and three pipelines
are trained on them:

- `with_links`: rows after a sign-in on that day have the customer id beside the cookie.
- `without_links`: every row has only its cookie.
- `careless`: every link that the logs ever show is dated before them, as a join for all time would have it. It shows
  that the chance campaign can tell a leak.

All are judged on the same rows: each cookie known on the as-of day, with the score of its profile, and with whether
its true owner converted in the next 28 days. Intervals are from 200 resamples of the owners. The chance campaign's
ads are targeted like any other's, so its converters are random only among those whom the ads reached. It is also judged
among those.

`scale` times the `people` asset alone, on customers who each have two cookies and an email. One in twenty shares a
cookie with another, and one in twenty has a second account with the same email.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks._measure import alone, timed
from conv_assets.audiences import write_scores
from conv_assets.examples import SIZES, Simulation, write_network
from conv_assets.people import People
from conv_assets.people.contacts import build_contacts
from conv_assets.project import Project, tables
from conv_assets.project.basics.keys import uniform
from conv_assets.stages import build, graph, train

PIPELINES = ("with_links", "without_links", "careless")
_HORIZON, _SIGN_IN_SHARE, _RESAMPLES = pd.Timedelta(days=28), 0.1, 200


def split_over_cookies(logs: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the logs with each row's cookie in `anonymous_id`, and in `is_signed_in` whether its user is known."""
    ad_events = logs["ad_events"].query("event == 'conversion'")
    first_conversions = ad_events.groupby(["user_id", ad_events["timestamp"].dt.floor("D").rename("day")])[
        "timestamp"
    ].min()
    split = {}
    for name, rows in logs.items():
        days = rows["timestamp"].dt.floor("D").rename("day")
        visits = rows["user_id"] + " " + days.astype(str)
        cookies = 2 + (3 * uniform(rows["user_id"], "cookies")).astype(int)
        cookie = (cookies * uniform(visits, "cookie of the day")).astype(int)
        converted_at = first_conversions.reindex(
            pd.MultiIndex.from_arrays([rows["user_id"], days])
        ).to_numpy()
        is_signed_in = (uniform(visits, "sign-in") < _SIGN_IN_SHARE) | (
            converted_at <= rows["timestamp"].to_numpy()
        )
        split[name] = rows.assign(
            anonymous_id=rows["user_id"] + "-cookie" + cookie.astype(str), is_signed_in=is_signed_in
        )
    return split


def _write_input(data: Path, logs: dict[str, pd.DataFrame], as_of: pd.Timestamp, pipeline: str) -> None:
    for name, rows in logs.items():
        for week in (data / "input" / name).iterdir():
            week.unlink()
        earlier = rows[rows["timestamp"] < as_of]
        user_ids = earlier["user_id"].where(earlier["is_signed_in"] & (pipeline != "without_links"))
        earlier.assign(user_id=user_ids).drop(columns="is_signed_in").to_parquet(
            data / f"input/{name}/log.parquet"
        )
    if pipeline == "careless":
        links = pd.concat(logs.values()).query("is_signed_in")[["user_id", "anonymous_id"]].drop_duplicates()
        links = links.rename(columns={"anonymous_id": "other_id"}).assign(
            timestamp=pd.Timestamp("2000-01-01")
        )
        links.to_parquet(data / "input/identities.parquet")


def _scores(data: Path, cookies: pd.Series) -> tuple[pd.DataFrame, dict[str, float]]:
    """Train, and return each cookie's score by campaign, and the AUC that each campaign reports."""
    campaigns = train(project := Project.open(data))
    write_scores(project, data / "scores.parquet")
    scores = pd.read_parquet(data / "scores.parquet").pivot(
        index="user_id", columns="campaign_id", values="score"
    )
    reported = {}
    for campaign in campaigns:
        rows = project.store.get(f"evaluation/{campaign.key}").folder.read_frame(tables.ROWS)
        reported[campaign.id] = rows.loc[rows["served"], "auc"].item()
    return scores.reindex(People.open(project).person_ids(cookies)).set_axis(cookies), reported


def _with_interval(values: np.ndarray) -> list[float]:
    """The first value is of the data as it is, and the others are of resamples."""
    return np.round([values[0], *np.quantile(values[1:], [0.025, 0.975])], 3).tolist()


def accuracy(size: str, seed: int) -> dict[str, Any]:
    network = replace(SIZES[size], weeks=12, new_campaigns=0, chance_campaign=0, seed=seed)
    chance = Simulation(network).campaigns[0].id
    scores, reported = {}, {}
    for pipeline in PIPELINES:
        with tempfile.TemporaryDirectory() as folder:
            write_network(network, data := Path(folder))
            for table in ("users", "opt_outs"):  # they go by customer id, which one pipeline never sees
                (data / f"input/{table}.parquet").unlink()
            logs = split_over_cookies({log: pd.read_parquet(data / "input" / log) for log in tables.LOGS})
            as_of = logs["ad_events"]["timestamp"].max().ceil("D") - _HORIZON
            owners = logs["activity"].query("timestamp < @as_of").groupby("anonymous_id")["user_id"].first()
            _write_input(data, logs, as_of, pipeline)
            scores[pipeline], reported[pipeline] = _scores(data, owners.index.to_series())

    conversions = logs["ad_events"].query("event == 'conversion'")
    later_views = logs["ad_events"].query("event == 'view' and timestamp >= @as_of")
    owner_numbers, distinct = pd.factorize(owners)
    resamples = np.random.default_rng(0).poisson(size=(_RESAMPLES, len(distinct)))
    weights = np.vstack([np.ones(len(distinct)), resamples])[:, owner_numbers]

    def resampled_aucs(pipeline: str, campaign: str, judged: np.ndarray, converts: np.ndarray) -> np.ndarray:
        ranked = scores[pipeline][campaign].to_numpy()[judged]
        return np.array(
            [roc_auc_score(converts[judged], ranked, sample_weight=row[judged]) for row in weights]
        )

    aucs: dict[str, dict[str, np.ndarray]] = {pipeline: {} for pipeline in PIPELINES}
    chance_aucs_of_reached = {}
    for campaign, rows in conversions.groupby("campaign_id"):
        eligible = ~owners.isin(rows.query("timestamp < @as_of")["user_id"]).to_numpy()
        converts = owners.isin(rows.query("timestamp >= @as_of")["user_id"]).to_numpy()
        if converts[eligible].sum() < 30 or campaign not in scores["with_links"]:
            continue
        reached = owners.isin(later_views.query("campaign_id == @campaign")["user_id"]).to_numpy()
        for pipeline in PIPELINES:
            aucs[pipeline][campaign] = resampled_aucs(pipeline, campaign, eligible, converts)
            if campaign == chance:
                chance_aucs_of_reached[pipeline] = resampled_aucs(
                    pipeline, campaign, eligible & reached, converts
                )

    means = {
        pipeline: np.mean([auc for key, auc in by_campaign.items() if key != chance], axis=0)
        for pipeline, by_campaign in aucs.items()
    }
    figures = {
        pipeline: {
            "forward_auc": _with_interval(means[pipeline]),
            "chance_forward_auc": _with_interval(aucs[pipeline][chance]),
            "chance_forward_auc_of_reached": _with_interval(chance_aucs_of_reached[pipeline]),
            "chance_reported_auc": round(reported[pipeline][chance], 3),
        }
        for pipeline in PIPELINES
    }
    gain = _with_interval(means["with_links"] - means["without_links"])
    return figures | {"gain_from_links": gain, "campaigns": len(aucs["with_links"]) - 1}


def _write_customers(data: Path, count: int) -> None:
    numbers, start = np.arange(count), pd.Timestamp("2025-01-06")
    customers = "customer" + pd.Series(numbers).astype(str)
    second_cookie = np.where(numbers % 20 == 1, numbers - 1, numbers)
    cookies = pd.concat(["a" + pd.Series(numbers).astype(str), "b" + pd.Series(second_cookie).astype(str)])
    times = start + pd.to_timedelta(np.arange(2 * count) % 28, "D")
    (data / "input").mkdir()
    activity = {
        "user_id": np.tile(customers, 2),
        "anonymous_id": cookies.array,
        "timestamp": times,
        "kind": "purchase",
    }
    pd.DataFrame(activity).assign(item_id=np.where(np.arange(2 * count) % 100, "other", "goal")).to_parquet(
        data / "input/activity.parquet"
    )
    emails = (
        "person" + pd.Series(np.where(numbers % 20 == 3, numbers - 1, numbers)).astype(str) + "@shop.example"
    )
    pd.DataFrame({"user_id": customers, "email": emails}).to_parquet(data / "input/users.parquet")
    (data / "input/campaigns.csv").write_text("campaign_id,goal_item\ngoal,goal\n")


def _read_tables(data: Path) -> dict[str, Any]:
    build(Project.open(data), ["campaign_roster", "users", "identities"])
    return {}


def _resolve(data: Path) -> dict[str, Any]:
    project = Project.open(data)
    _, contact_seconds = timed(build_contacts, project)
    people, seconds = timed(graph.people, project)
    return {
        "contacts_seconds": round(contact_seconds, 1),
        "seconds": round(seconds, 1),
        "linked_ids": people.meta["linked_ids"],
    }


def scale(customers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _write_customers(data := Path(folder), customers)
        alone(_read_tables, data)
        return alone(_resolve, data)


def main(part: str = "all", size: str = "demo", seed: int = 0) -> dict[str, Any]:
    """`part` is accuracy, scale or all."""
    result = {}
    if part != "scale":
        result["accuracy"] = accuracy(size, seed)
    if part != "accuracy":
        result["scale"] = {customers: scale(customers) for customers in (300_000, 3_000_000)}
    return result
