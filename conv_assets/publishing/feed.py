"""Describes a run's input, and guards against a feed that has errors, is stale or has shrunk."""

from collections.abc import Iterator, Mapping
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

_WEEK = 7
_RECORDED_DAYS = 28
_CHANCE_DEVIATIONS = 4
"""The standard deviations by which a count may fall short by chance."""
_MIN_USERS_TO_COMPARE = 1000
"""A shorter `users` table counts as shrunk only once it is empty."""

Feed = Mapping[str, Any]
"""What a run records of its input. The keys are:

- `daily`: by log, and for `conversions`, the rows on each of the 28 days before the as-of day.
- `newest`: each log's last day before the as-of day.
- `rows`: the lengths of `opt_outs` and `users`.
- `matched`: see `_count_matched_users`.
- `has_opt_outs`, `states_consent`: whether the input has these.
- `slices`: the stored slices of `ad_events`.
- `example`: the label of the example that the input is, or None.
"""


@dataclass(frozen=True)
class Verdict:
    """Whether a guard has passed, and a sentence for the user that says why."""

    passed: bool
    message: str


class _Findings(Facts):
    findings: list[ingest.Finding]


def _count_matched_users(project: Project, as_of: int) -> list[int]:
    """Count the users with an ad event in the week before the as-of day: those with activity, and all."""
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
    """Return the log's rows, and the conversions among them, on each day of its last weeks before the as-of day.

    Conversions that goals find in `activity` come and go with the campaigns, so they are not counted. Nor are
    holdouts, which come and go with experiments.
    """
    if not (slices := tables.event_slices(project, name, end=as_of)):
        return {}
    goals = read_goals(project.store.get("campaigns").folder.read_table(tables.ROWS))
    kinds = "event, campaign_id" if name == "ad_events" else "'', ''"
    with project.sql() as sql:
        tables.scan(sql, "log", slices[-(_RECORDED_DAYS // _WEEK + 1) :])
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
    """Return the `Feed` of the stored tables, which the next run's guards compare with."""
    daily, newest = {}, {}
    stored = {name: TableFacts.of(project.store.get(name)) for name in tables.SCHEMAS}
    for name in tables.LOGS:
        if not stored[name].files:
            continue
        days = _daily_rows(project, name, as_of)
        newest[name] = max(days, default=0)
        for column, series in enumerate([name, "conversions"] if name == "ad_events" else [name]):
            daily[series] = [days.get(day, (0, 0))[column] for day in range(as_of - _RECORDED_DAYS, as_of)]
    return {
        "matched": _count_matched_users(project, as_of),
        "has_opt_outs": stored["opt_outs"].files > 0,
        "states_consent": tables.states_consent(project),
        "daily": daily,
        "newest": newest,
        "rows": {name: stored[name].rows for name in ("opt_outs", "users")},
        "slices": LogFacts.of(project.store.get("ad_events")).slices,
        "example": project.example(),
    }


def continues(project: Project, run: Run) -> bool:
    """Return whether today's input is a later state of the run's input.

    It is not if an example has taken the place of that input, or the user's own data the place of an example.
    """
    feed = run.facts["feed"]
    if set(feed["slices"]) & set(LogFacts.of(project.store.get("ad_events")).slices):
        return True
    if (example := project.example()) == feed["example"]:
        return True
    known = read_roster(project).campaigns
    return example is None and any(AudienceFacts.of(audience).key in known for audience in run.audiences)


def input_findings(project: Project) -> list[ingest.Finding]:
    """Return what `conv-assets check` finds in the stored tables. It is cached until the input or the date changes."""
    stored = project.store.build(
        "input_findings",
        lambda _: _Findings(findings=ingest.check_tables(project).findings),
        inputs=map(project.store.get, tables.SCHEMAS),
        params=[ingest.input_signature(project), project.input.children(), datetime.now(UTC).date()],
    )
    return _Findings.of(stored).findings


def judge_input(project: Project) -> Verdict:
    """Fail if `conv-assets check` finds an error in the stored tables."""
    errors = [
        f"{finding.table}: {finding.message}"
        for finding in input_findings(project)
        if finding.severity == "error" and not finding.passed
    ]
    if errors:
        return Verdict(False, f"The input fails `conv-assets check`. {' '.join(errors)}")
    return Verdict(True, "`conv-assets check` finds no error.")


def judge_age(project: Project, feed: Feed, as_of: int, served: Run, scheduled_for: date | None) -> Verdict:
    """Fail if the results are older than those in service, or if a log ends too long before the day of the run.

    A run that is started by hand may be on old data, so there a log must only lag no more than it did before.
    """
    if as_of < served.as_of:
        return Verdict(
            False,
            f"These results are as of {day_date(as_of)}, and would replace newer ones, as of "
            f"{day_date(served.as_of)}. To see how an earlier day would have gone, use `conv-assets backtest`.",
        )
    due = day_number(scheduled_for) if scheduled_for else as_of
    faults = []
    for name, newest in feed["newest"].items():
        usual_lag = (
            0 if scheduled_for else served.as_of - 1 - served.facts["feed"]["newest"].get(name, newest)
        )
        lag = due - 1 - newest
        if lag > max(usual_lag, project.settings.publishing.max_feed_age_days):
            ends = f"ends on {day_date(newest)}, {lag} days short of" if newest else "has no row before"
            faults.append(f"{name} {ends} {day_date(due)}")
    if faults:
        return Verdict(False, f"The feed is stale: {'; '.join(faults)}. Add the missing files.")
    return Verdict(True, f"The logs reach {day_date(min(feed['newest'].values()))}.")


def _is_short(rows: float, expected: float, min_share: float) -> bool:
    """Return whether a count is below this share of what was expected, and further below than chance explains."""
    return rows < min(min_share * expected, expected - _CHANCE_DEVIATIONS * sqrt(expected))


def _shrunken_logs(feed: Feed, as_of: int, served: Run, min_share: float) -> Iterator[str]:
    """Compare the days that both runs saw, and then the newest week with a usual one. Yield each fault."""
    days_later = as_of - served.as_of
    common_days = max(_RECORDED_DAYS - abs(days_later), 0)
    common_end = day_date(min(as_of, served.as_of))
    for name, old_daily in served.facts["feed"]["daily"].items():
        new_daily = feed["daily"].get(name, [0] * _RECORDED_DAYS)
        rows = sum(new_daily[max(-days_later, 0) :][:common_days])
        old_rows = sum(old_daily[max(days_later, 0) :][:common_days])
        last_week = sum(new_daily[-_WEEK:])
        usual_week = round(min(sum(old_daily[-_WEEK:]), sum(old_daily) * _WEEK / _RECORDED_DAYS))
        if _is_short(rows, old_rows, min_share):
            yield f"{name} has {rows:,} rows in the {common_days} days before {common_end}, where it had {old_rows:,}"
        elif days_later > 0 and _is_short(last_week, usual_week, min_share):
            yield f"{name} has {last_week:,} rows in the last week, against {usual_week:,} in a usual one"


def _lost_users(feed: Feed, served: Run, min_share: float) -> Iterator[str]:
    """Yield each sign that user ids, contacts, opt-outs or consent have gone missing."""
    old_feed = served.facts["feed"]
    matched, exposed = feed["matched"]
    old_matched, old_exposed = old_feed["matched"]
    usual_share = old_matched / max(old_exposed, 1)
    if _is_short(matched, usual_share * exposed, min_share):
        yield (
            f"only {matched / exposed:.0%} of the newest users in ad_events have activity, against "
            f"{usual_share:.0%} before, as if the user ids had changed"
        )
    uses_contacts = any(
        uploads.by_contact(AudienceFacts.of(audience).uploads) for audience in served.audiences
    )
    rows, old_rows = feed["rows"]["users"], old_feed["rows"]["users"]
    has_shrunk = rows < min_share * old_rows and (rows == 0 or old_rows >= _MIN_USERS_TO_COMPARE)
    if has_shrunk and (uses_contacts or feed["states_consent"]):
        yield f"users has {rows:,} rows, where it had {old_rows:,}"
    if min_share and old_feed.get("has_opt_outs", old_feed["rows"]["opt_outs"]) and not feed["has_opt_outs"]:
        yield "opt_outs has no file any more"
    if old_feed.get("states_consent") and not feed["states_consent"]:
        yield "users no longer states consent"


def judge_volume(project: Project, feed: Feed, as_of: int, served: Run) -> Verdict:
    """Fail if a table has shrunk below `publishing.min_feed_share` of its size in the run in service."""
    min_share = project.settings.publishing.min_feed_share
    faults = [*_shrunken_logs(feed, as_of, served, min_share), *_lost_users(feed, served, min_share)]
    if faults:
        return Verdict(False, f"The feed has shrunk: {'; '.join(faults)}. Look for missing or cut files.")
    return Verdict(True, f"No table has shrunk much since run {served.number}.")
