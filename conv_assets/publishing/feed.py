"""What a run's input looked like, and the guards against a feed that is stale or has shrunk."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from math import sqrt
from typing import Any

from conv_assets import ingest
from conv_assets.audiences import uploads
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.store import Facts
from conv_assets.project.tables.facts import LogFacts, TableFacts
from conv_assets.project.tables.goals import read_goals
from conv_assets.publishing.history import Run
from conv_assets.roster import read_roster

_DAYS, _WEEK = 28, 7
_CHANCE = 4
"""Standard deviations of a count by which it may fall short by chance."""
_LONG_LIST = 1000

Feed = Mapping[str, Any]
"""`daily`: rows on each of the days before the as-of day, by log; `newest`: each log's last day before it;
`rows` of the lists of users; the counts of `_matched`; whether the input `has_opt_outs` and
`states_consent`; the ad events' `slices`; and the `example`'s label."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str


class _Findings(Facts):
    findings: list[ingest.Finding]


def _matched(project: Project, as_of: int) -> list[int]:
    """Of the users with an ad event in the week before the as-of day: how many have activity, and how many."""
    start = as_of - _WEEK
    activity, ads = tables.event_slices(project, "activity"), tables.event_slices(project, "ad_events", start)
    if not (activity and ads):
        return [0, 0]
    with project.sql() as sql:
        tables.scan(sql, "activity", activity)
        tables.scan(sql, "ads", ads)
        [counts] = sql.sql(f"""
            WITH users AS MATERIALIZED (
                SELECT DISTINCT user_id FROM ads
                WHERE timestamp >= DATE '{day_date(start)}' AND timestamp < DATE '{day_date(as_of)}'
            )
            SELECT (SELECT count(*) FROM users SEMI JOIN activity USING (user_id)), count(user_id) FROM users
        """).fetchall()
    return list(counts)


def _daily_rows(project: Project, name: str, as_of: int) -> dict[int, tuple[int, int]]:
    """The log's rows, and the conversions among them, on each day of its last weeks before the as-of day.

    Conversions that goals find in `activity` come and go with the campaigns, so they are not counted. Nor are
    holdouts, which come and go with experiments.
    """
    if not (slices := tables.event_slices(project, name, end=as_of)):
        return {}
    goals = read_goals(project.store.get("campaigns").folder.read_table(tables.ROWS))
    kinds = "event, campaign_id" if name == "ad_events" else "'', ''"
    with project.sql() as sql:
        tables.scan(sql, "log", slices[-(_DAYS // _WEEK + 1) :])
        query = f"""
            SELECT day, count(*), count_if(event = 'conversion')
            FROM (SELECT timestamp::DATE - DATE '1970-01-01', {kinds} FROM log) AS _(day, event, campaign)
            WHERE day < {as_of} AND event <> '{tables.HOLDOUT}'
                AND NOT (event = 'conversion' AND list_contains($1::VARCHAR[], campaign))
            GROUP BY day
        """
        days = sql.execute(query, [[goal.campaign_id for goal in goals]]).fetchall()
    return {day: (rows, conversions) for day, rows, conversions in days}


def describe_feed(project: Project, as_of: int) -> Feed:
    daily, newest = {}, {}
    stored = {name: TableFacts.of(project.store.get(name)) for name in tables.SCHEMAS}
    for name in (name for name in tables.LOGS if stored[name].files):
        days = _daily_rows(project, name, as_of)
        newest[name] = max(days, default=0)
        for column, series in enumerate([name, "conversions"] if name == "ad_events" else [name]):
            daily[series] = [days.get(day, (0, 0))[column] for day in range(as_of - _DAYS, as_of)]
    return {
        "matched": _matched(project, as_of),
        "has_opt_outs": stored["opt_outs"].files > 0,
        "states_consent": tables.states_consent(project),
        "daily": daily,
        "newest": newest,
        "rows": {name: stored[name].rows for name in ("opt_outs", "users")},
        "slices": LogFacts.of(project.store.get("ad_events")).slices,
        "example": project.example(),
    }


def continues(project: Project, run: Run) -> bool:
    """False when an example has taken the place of the run's input, or the user's own data an example's."""
    feed = run.facts["feed"]
    if set(feed["slices"]) & set(LogFacts.of(project.store.get("ad_events")).slices):
        return True
    if (example := project.example()) == feed["example"]:
        return True
    known = read_roster(project).campaigns
    return example is None and any(AudienceFacts.of(audience).key in known for audience in run.audiences)


def input_findings(project: Project) -> list[ingest.Finding]:
    """What `conv-assets check` finds in the stored tables. It is kept until the input or the date changes."""
    stored = project.store.build(
        "input_findings",
        lambda _: _Findings(findings=ingest.check_tables(project).findings),
        inputs=map(project.store.get, tables.SCHEMAS),
        params=[ingest.input_signature(project), project.input.children(), datetime.now(UTC).date()],
    )
    return _Findings.of(stored).findings


def judge_input(project: Project) -> Verdict:
    findings = input_findings(project)
    errors = [
        f"{each.table}: {each.message}" for each in findings if each.severity == "error" and not each.passed
    ]
    if errors:
        return Verdict(False, f"The input fails `conv-assets check`. {' '.join(errors)}")
    return Verdict(True, "`conv-assets check` finds no error.")


def judge_age(project: Project, feed: Feed, as_of: int, served: Run, scheduled_for: date | None) -> Verdict:
    """A run made by hand may be on old data, so a log must only be no further behind than it was before."""
    if as_of < served.as_of:
        return Verdict(
            False,
            f"These results are as of {day_date(as_of)}, and would replace newer ones, as of "
            f"{day_date(served.as_of)}. To see how an earlier day would have gone, use `conv-assets backtest`.",
        )
    due, faults = day_number(scheduled_for) if scheduled_for else as_of, []
    for name, newest in feed["newest"].items():
        usual = 0 if scheduled_for else served.as_of - 1 - served.facts["feed"]["newest"].get(name, newest)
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
    for name, then in before["daily"].items():
        now = feed["daily"].get(name, [0] * _DAYS)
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
    by_contact = any(uploads.by_contact(AudienceFacts.of(audience).uploads) for audience in served.audiences)
    rows, had = feed["rows"]["users"], before["rows"]["users"]
    if (by_contact or feed["states_consent"]) and rows < share * had and (rows == 0 or had >= _LONG_LIST):
        faults.append(f"users has {rows:,} rows, where it had {had:,}")
    if share and before.get("has_opt_outs", before["rows"]["opt_outs"]) and not feed["has_opt_outs"]:
        faults.append("opt_outs has no file any more")
    if before.get("states_consent") and not feed["states_consent"]:
        faults.append("users no longer states consent")
    if faults:
        return Verdict(False, f"The feed has shrunk: {'; '.join(faults)}. Look for missing or cut files.")
    return Verdict(True, f"No table has shrunk much since run {served.number}.")
