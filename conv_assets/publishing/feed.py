"""What a run's input looked like, and the guards against a feed that is stale or has shrunk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from math import sqrt
from typing import Any

from conv_assets import tables
from conv_assets.days import day_date, day_number
from conv_assets.examples import example_label
from conv_assets.project import Project
from conv_assets.publishing.history import Run
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet

_DAYS, _WEEK = 28, 7
_CHANCE = 4
"""Standard deviations of a count by which it may fall short by chance."""
_LONG_LIST = 1000

Feed = Mapping[str, Any]
"""`daily`: rows on each of the days before the as-of day, by log; `newest`: each log's last day before it;
`rows` of the lists of users; the sums of `_matched`; the ad events' `slices`; and the `example`'s label."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str


def _matched(project: Project, key: str) -> tuple[int, int]:
    """Of the users in a seed set's newest week: how many have activity, and how many there are."""
    seed_set = SeedSet.open(project, key)
    days = seed_set.split.days
    events = seed_set.events()[days > days.max(initial=0) - _WEEK]
    return int((events > 0).sum()), len(events)


def describe_feed(project: Project, as_of: int, keys: Iterable[str] = ()) -> Feed:
    daily, newest = {}, {}
    for name in tables.LOGS:
        slices = [each for each in tables.event_slices(project, name) if each.meta["first_day"] < as_of]
        days: list[tuple[int, int, int]] = []
        if slices:
            conversions = "count(*) FILTER (event = 'conversion')" if name == "ad_events" else "0"
            with project.sql() as sql:
                tables.scan(sql, "log", slices[-(_DAYS // _WEEK + 1) :])
                days = sql.sql(f"""
                    SELECT timestamp::DATE - DATE '1970-01-01' AS day, count(*), {conversions}
                    FROM log WHERE day < {as_of} GROUP BY day
                """).fetchall()
        newest[name] = max((day for day, _, _ in days), default=0)
        for column, series in enumerate([name, "conversions"] if name == "ad_events" else [name], 1):
            counts = {row[0]: row[column] for row in days}
            daily[series] = [counts.get(day, 0) for day in range(as_of - _DAYS, as_of)]
    matches = list(project.engine.map(partial(_matched, project), keys))
    return {
        "matched": [sum(each[column] for each in matches) for column in (0, 1)],
        "daily": daily,
        "newest": newest,
        "rows": {name: project.store.get(name).meta["rows"] for name in ("opt_outs", "users")},
        "slices": project.store.get("ad_events").meta["slices"],
        "example": example_label(project.data),
    }


def continues(project: Project, run: Run) -> bool:
    """False when an example has taken the place of the run's input, or the user's own data an example's."""
    feed = run.facts["feed"]
    if set(feed["slices"]) & set(project.store.get("ad_events").meta["slices"]):
        return True
    if (example := example_label(project.data)) == feed["example"]:
        return True
    known = read_roster(project).campaigns
    return example is None and any(audience.meta["key"] in known for audience in run.audiences)


def judge_age(project: Project, feed: Feed, as_of: int, served: Run, scheduled_for: date | None) -> Verdict:
    """A run made by hand may be on old data, so a log must only be no further behind than it was before."""
    due, faults = day_number(scheduled_for) if scheduled_for else as_of, []
    for name, newest in feed["newest"].items():
        usual = 0 if scheduled_for else served.as_of - 1 - served.facts["feed"]["newest"][name]
        if (silent := due - 1 - newest) > max(usual, project.settings.publishing.max_feed_age_days):
            ends = f"ends on {day_date(newest)}, {silent} days short of" if newest else "has no row before"
            faults.append(f"{name} {ends} {day_date(due)}")
    if faults:
        return Verdict(False, f"The feed is stale: {'; '.join(faults)}. Add the missing files.")
    return Verdict(True, f"The logs reach {day_date(min(feed['newest'].values()))}.")


def judge_volume(project: Project, feed: Feed, as_of: int, served: Run) -> Verdict:
    """Compares the days that both runs saw, and then the newest week with a usual one."""
    share, before, faults = project.settings.publishing.min_feed_share, served.facts["feed"], []

    def is_short(rows: float, expected: float) -> bool:
        return rows < min(share * expected, expected - _CHANCE * sqrt(expected))

    ahead, end = as_of - served.as_of, day_date(min(as_of, served.as_of))
    common = max(_DAYS - abs(ahead), 0)
    for name, now in feed["daily"].items():
        then = before["daily"][name]
        rows, had = (
            sum(days[max(skipped, 0) :][:common]) for days, skipped in ((now, -ahead), (then, ahead))
        )
        week, usual = sum(now[-_WEEK:]), round(min(sum(then[-_WEEK:]), sum(then) * _WEEK / _DAYS))
        if is_short(rows, had):
            faults.append(f"{name} has {rows:,} rows in the {common} days before {end}, where it had {had:,}")
        elif ahead > 0 and is_short(week, usual):
            faults.append(f"{name} has {week:,} rows in the last week, against {usual:,} in a usual one")
    (matched, exposed), usual_share = feed["matched"], before["matched"][0] / max(before["matched"][1], 1)
    if is_short(matched, usual_share * exposed):
        faults.append(
            f"only {matched / exposed:.0%} of the newest users in ad_events have activity, against "
            f"{usual_share:.0%} before, as if the user ids had changed"
        )
    by_contact = any(audience.meta["uploads"].keys() - {"xandr"} for audience in served.audiences)
    for name in ("opt_outs", "users") if by_contact else ("opt_outs",):
        rows, had = feed["rows"][name], before["rows"][name]
        if rows < share * had and (rows == 0 or had >= _LONG_LIST):
            faults.append(f"{name} has {rows:,} rows, where it had {had:,}")
    if faults:
        return Verdict(False, f"The feed has shrunk: {'; '.join(faults)}. Look for missing or cut files.")
    return Verdict(True, f"No table has shrunk much since run {served.number}.")
