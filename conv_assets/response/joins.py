"""The SQL that matches each click to its impression, and each conversion to its click.

Columns that are added here start with `_`: `_t` is the time in seconds, `_key` identifies an impression, and `_id` a
click or a conversion. `join` leaves these tables and views on the connection:

    rates      Each campaign's views on each day, and the share of them to sample.
    drawn      The share that was really sampled.
    views      The sampled views and those that a click may belong to, deduplicated.
    clicks     All clicks.
    matches    The view of each click that has one.
    visits     Each click with its `_visit`: the key of its view, or else its own.
    outcomes   Each visit's first click, and the number of conversions credited to it.
"""

import duckdb

from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Log, Table
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.response.fields import choose_fields

_NOT_FIELDS = {"timestamp", "event", "impression_id", "conversion_id", "value", "anonymous_id", "order_id"}
_CLOCK_SKEW_SECONDS = 300
_USERS_PER_ID = 5
"""An impression id that more users clicked numbers a slot on the page, as OpenRTB's does, and is ignored."""

_RESPONSES = """
CREATE OR REPLACE VIEW events AS
SELECT *, epoch_us(timestamp) / 1e6 AS _t, (epoch_us(timestamp) // 86400000000)::INT AS _day,
    CASE WHEN impression_id IS NULL THEN hash(hash(timestamp, {columns}))
        ELSE hash(hash(campaign_id, creative_id, user_id, impression_id, _day)) END AS _key
FROM (SELECT * REPLACE ({impression_id} AS impression_id) FROM recent) ANTI JOIN opt_outs USING (user_id);

CREATE OR REPLACE TABLE responses AS
SELECT *, hash(hash(timestamp, conversion_id, {columns}), _key) AS _id FROM events WHERE event <> 'view';
"""
_JOINS = """
CREATE VIEW clicks AS FROM responses WHERE event = 'click';

CREATE TABLE rates AS
SELECT campaign_id, _day, count(*) AS _views,
    least(1, greatest({rate}, {fewest} / count(*) OVER (PARTITION BY _day) / count(*)))::DOUBLE AS _rate
FROM events WHERE event = 'view' GROUP BY campaign_id, _day;

-- The sampled views and those that a click may belong to.
CREATE TABLE near AS
SELECT *, _key / 2 ** 64 < _rate AS _sampled FROM events JOIN rates USING (campaign_id, _day)
WHERE event = 'view' AND (_sampled {or_by_user} OR hash(campaign_id, impression_id) IN (
    SELECT hash(campaign_id, impression_id) FROM clicks WHERE impression_id NOT NULL));

-- The share drawn, in place of the share aimed at, keeps the luck of the draw out of the predictions.
CREATE TABLE drawn AS
SELECT campaign_id, _day, (count(*) FILTER (_sampled) + 1) / (_views + 1 / _rate) AS _drawn
FROM near GROUP BY campaign_id, _day, _views, _rate;

-- A repeated beacon counts once.
CREATE TABLE repeated AS SELECT _key FROM near GROUP BY 1 HAVING count(*) > 1;
CREATE VIEW views AS
FROM near ANTI JOIN repeated USING (_key) UNION ALL
FROM near SEMI JOIN repeated USING (_key)
QUALIFY row_number() OVER (PARTITION BY _key ORDER BY timestamp, {columns}) = 1;

CREATE TABLE matches AS
WITH named AS MATERIALIZED (
    SELECT c._id, max((coalesce(c.user_id = v.user_id, false), coalesce(c.creative_id = v.creative_id, false),
        -abs(c._t - v._t), v._key))[4] AS _view
    FROM clicks c JOIN views v USING (campaign_id, impression_id) GROUP BY 1
)
FROM named UNION ALL
SELECT c._id, max((v._t <= c._t, -abs(c._t - v._t), v._key))[3]
FROM (FROM clicks ANTI JOIN named USING (_id)) c JOIN views v USING (campaign_id, user_id)
WHERE c._t - v._t BETWEEN -{skew} AND {window} AND coalesce(c.creative_id = v.creative_id, true)
    AND (c.impression_id IS NULL OR v.impression_id IS NULL)
GROUP BY 1;

CREATE TABLE visits AS
SELECT _id, campaign_id, user_id, impression_id, _t, _post_click, coalesce(_view, _key) AS _visit, _view
FROM clicks LEFT JOIN matches USING (_id) JOIN rules USING (campaign_id);

CREATE TABLE outcomes AS
WITH conversions AS (
    SELECT _id, _t, campaign_id, user_id, impression_id FROM responses WHERE event = 'conversion'
), credited AS (
    SELECT max((named, _t, _visit))[3] AS _visit FROM (
        SELECT c._id, true AS named, v._t, _visit
        FROM conversions c JOIN visits v USING (campaign_id, impression_id)
        WHERE c._t - v._t BETWEEN -{skew} AND _post_click
        UNION ALL
        SELECT c._id, false, v._t, _visit
        FROM (FROM conversions LEFT JOIN aliases USING (user_id)) c
        JOIN (FROM visits LEFT JOIN aliases USING (user_id)) v
        ON c.campaign_id = v.campaign_id AND coalesce(c.person_id, c.user_id) = coalesce(v.person_id, v.user_id)
        WHERE c._t - v._t BETWEEN 0 AND _post_click
    ) GROUP BY _id
)
SELECT _visit, _clicked_at, _first, coalesce(_conversions, 0) AS _conversions
FROM (SELECT _visit, min(_t) AS _clicked_at, min((_t, _id))[2] AS _first FROM visits GROUP BY 1)
LEFT JOIN (SELECT _visit, count(*) AS _conversions FROM credited GROUP BY 1) USING (_visit);
"""
_UNLESS_SLOT = "CASE WHEN impression_id NOT IN (FROM slots) THEN impression_id END"
_BY_USER = """OR hash(campaign_id, user_id) IN (SELECT hash(campaign_id, user_id) FROM clicks WHERE {})"""


def join(
    sql: duckdb.DuckDBPyConnection,
    ad_events: Log,
    people: People,
    opt_outs: Table,
    settings: ResponseSettings,
    start: int,
    end: int,
) -> list[str]:
    """Create the tables for the days `start <= day < end`, and return the names that may be features.

    The connection must have a table `rules`, with each `campaign_id` and its `_post_click` window in seconds. Users
    who opted out are left out.
    """
    # If no slice reaches into the period, any one of them gives the view its columns.
    tables.scan(sql, "ad_events", ad_events.slices(start, end) or ad_events.slices()[:1])
    tables.scan(sql, "opt_outs", [opt_outs.artifact])
    people.register(sql)
    columns = sorted(set(sql.table("ad_events").columns) - _NOT_FIELDS)
    period = f"timestamp >= '{day_date(start)}' AND timestamp < '{day_date(end)}'"
    listed = ", ".join(f'"{name}"' for name in columns)
    sql.execute(f"CREATE VIEW recent AS FROM ad_events WHERE {period} AND event <> '{tables.HOLDOUT}'")
    sql.execute(_RESPONSES.format(columns=listed, impression_id="impression_id"))
    sql.execute(f"""
        CREATE TABLE slots AS SELECT DISTINCT impression_id AS slot FROM responses
        WHERE event = 'click' AND impression_id NOT NULL
        GROUP BY campaign_id, impression_id HAVING count(DISTINCT user_id) > {_USERS_PER_ID}
    """)
    has_slots = len(sql.table("slots")) > 0
    if has_slots:
        sql.execute(_RESPONSES.format(columns=listed, impression_id=_UNLESS_SLOT))
    kinds = sql.sql("SELECT DISTINCT event FROM recent WHERE impression_id IS NULL").fetchall()
    events_without_id = {event for (event,) in kinds}
    # A click that cannot be matched by its impression id is matched by its user, whose views are then needed.
    if has_slots or "view" in events_without_id:
        or_by_user = _BY_USER.format("true")
    elif "click" in events_without_id:
        or_by_user = _BY_USER.format("impression_id IS NULL")
    else:
        or_by_user = ""
    sql.execute(
        _JOINS.format(
            columns=listed,
            rate=settings.negative_rate,
            fewest=settings.min_daily_negatives,
            or_by_user=or_by_user,
            skew=_CLOCK_SKEW_SECONDS,
            window=settings.click_window_hours * 3600,
        )
    )
    return choose_fields(sql, "near", columns, settings.ignore_fields)
