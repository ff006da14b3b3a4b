"""Draws the paper's examples, for its preset and the study: one for each user, anchored at their first exposure.

Both classes get their anchor days by one rule. Otherwise any word that belongs to certain days would tell them apart,
and so would the pages that surround a conversion.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conv_assets.project import Scope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.basics.keys import uniform
from conv_assets.roster import Campaign
from conv_assets.seeds.attribution import DAY, attribute
from conv_assets.seeds.campaign_logs import CHECKOUT_HOURS, SeedInputs
from conv_assets.seeds.candidates import Candidates
from conv_assets.seeds.cutoffs import REACHED, UNREACHED, Examples
from conv_assets.seeds.delays import Delays

_SHARE_WAITED_FOR = 0.9
_NEGATIVES_PER_PERIOD = 45
COLUMNS = ["user_id", "day", "label", "known_day"]


@dataclass(frozen=True)
class AnchoredUsers:
    """One campaign's labelled users, each with the day at which their profile is read."""

    examples: pd.DataFrame
    """A table with the `COLUMNS`."""
    all_negatives: int
    """The number of non-converters before sampling."""
    waiting_days: float
    converters: pd.DataFrame | None = None
    """Set instead of the examples if the campaign has no exposures: `user_id`, and `t` of their first conversion."""


def draw_examples(
    scope: Scope, inputs: SeedInputs, candidates: Candidates, campaigns: list[Campaign]
) -> dict[str, Examples]:
    """Return each campaign's examples, by campaign id.

    The paper has no rule for a campaign without exposures, so `label_lookalikes` labels those.
    """

    lifetimes = pd.DataFrame(
        {"first_day": candidates.known_from - 1, "joined_on": candidates.joined_on}, candidates.ids
    )
    owners = pd.DataFrame({"user_id": candidates.ids, "person_id": candidates.person_ids})
    drawn = {}
    for campaign, anchored in zip(campaigns, label_exposures(scope, inputs, campaigns), strict=True):
        settings, reached = campaign.settings(scope.settings.seeds), anchored.converters is None
        if anchored.converters is not None:
            start = inputs.roster.as_of - settings.window_days
            converters = anchored.converters.rename(columns={"user_id": "person_id"}).merge(owners)
            sampled = (candidates.draws < candidates.share) | is_in(candidates.ids, converters["user_id"])
            anchored = label_lookalikes(
                campaign.id, converters, lifetimes[sampled], start, settings.max_negatives
            )
            anchored = replace(anchored, all_negatives=round(anchored.all_negatives / candidates.share))
        rows = anchored.examples.astype({"label": bool})
        rows = rows.assign(
            person_id=inputs.people.person_ids(rows["user_id"]),
            reached=REACHED if reached else UNREACHED,
            period=periods(rows["day"].to_numpy(), rows["label"].to_numpy()),
        )
        drawn[campaign.id] = Examples(rows, anchored.all_negatives, anchored.waiting_days)
    return drawn


def periods(days: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each example's period. Neighbouring anchor days are joined until each has enough negatives to compare
    with.
    """
    distinct, position = np.unique(days, return_inverse=True)
    numbers, period, filled = np.zeros(len(distinct), np.int32), 0, 0
    for index, negatives in enumerate(np.bincount(position[~labels], minlength=len(distinct))):
        numbers[index], filled = period, filled + negatives
        if filled >= _NEGATIVES_PER_PERIOD:
            period, filled = period + 1, 0
    return np.minimum(numbers, max(period - 1, 0))[position]


def label_exposures(scope: Scope, inputs: SeedInputs, campaigns: list[Campaign]) -> list[AnchoredUsers]:
    """Label the users who were exposed in each campaign's window, anchored at their first exposure in it.

    Opt-outs, users who had converted already, and those exposed too recently are left out, whatever their label.
    """
    settings = [campaign.settings(scope.settings.seeds) for campaign in campaigns]
    delays = Delays.open(scope)
    waits = [
        delays.hours_until(_SHARE_WAITED_FOR, campaign.id) / 24
        if seeds.waiting_days is None
        else seeds.waiting_days
        for campaign, seeds in zip(campaigns, settings, strict=True)
    ]
    limits = {
        "campaign_id": [campaign.id for campaign in campaigns],
        "latest": [delays.horizon - wait * DAY for wait in waits],
        "max_negatives": [seeds.max_negatives for seeds in settings],
    }
    with scope.sql() as sql:
        attribute(sql, inputs.ad_events, inputs.people, inputs.roster.as_of, scope.settings.seeds, campaigns)
        sql.register("limits", pd.DataFrame(limits))
        tables.scan(sql, "opt_outs", [inputs.opt_outs.artifact])
        sql.execute("""
            CREATE TABLE firsts AS
            SELECT campaign_id, user_id, min(t) AS t, min(t) FILTER (exposed >= start) AS credited
            FROM conversions JOIN rules USING (campaign_id) ANTI JOIN opt_outs USING (user_id) GROUP BY ALL
        """)
        examples = sql.sql(f"""
            WITH anchors AS (
                SELECT campaign_id, events.user_id, coalesce(profile_id, given_id) AS profile_id, min(t) AS anchor
                FROM events JOIN rules USING (campaign_id) ANTI JOIN opt_outs USING (user_id)
                LEFT JOIN memberships ON given_id = memberships.user_id AND since <= t / {DAY} AND t / {DAY} < until
                WHERE event IN ('view', 'click') AND t >= start GROUP BY ALL
            )
            SELECT campaign_id, profile_id AS user_id, floor(anchor / {DAY})::INT AS day,
                credited IS NOT NULL AS label, floor(coalesce(credited, anchor) / {DAY})::INT AS known_day,
                count(*) OVER (PARTITION BY campaign_id, label) AS class_size
            FROM anchors JOIN limits USING (campaign_id) LEFT JOIN firsts USING (campaign_id, user_id)
            WHERE anchor <= latest AND (t IS NULL OR t >= anchor)
            QUALIFY label OR max_negatives >= row_number() OVER (
                PARTITION BY campaign_id, label ORDER BY hash(campaign_id || profile_id), profile_id
            )
        """).df()
        unexposed = sql.sql("""
            SELECT campaign_id, user_id, t FROM firsts
            ANTI JOIN (FROM events WHERE event IN ('view', 'click')) USING (campaign_id)
        """).df()
    by_campaign = dict(list(examples.groupby("campaign_id")))
    converters = dict(list(unexposed.groupby("campaign_id")))
    results = []
    for campaign, wait in zip(campaigns, waits, strict=True):
        rows = by_campaign.get(campaign.id, examples[:0])
        negatives = int(rows.loc[~rows["label"], "class_size"].to_numpy().max(initial=0))
        results.append(AnchoredUsers(rows[COLUMNS], negatives, wait, converters.get(campaign.id)))
    return results


def label_lookalikes(
    campaign_id: str, converters: pd.DataFrame, lifetimes: pd.DataFrame, start: int, max_negatives: int
) -> AnchoredUsers:
    """Anchor converters at their first conversion, and other users on days that are drawn from the converters' days.

    In both classes a user counts only during their lifetime. Otherwise an empty profile would give converters away.

    Args:
        campaign_id: Seeds the draws.
        converters: Each converter's `user_id`, and the time `t` of their first conversion in seconds since 1970.
        lifetimes: By id, each eligible user's `first_day` of activity and the day on which they `joined_on` another
            profile.
        start: The first day of the training window.
        max_negatives: The most non-converters to keep.
    """
    days = ((converters["t"] - 3600 * CHECKOUT_HOURS) // DAY).astype(int)
    positives = converters.assign(day=days, label=True, known_day=(converters["t"] // DAY).astype(int))
    first_days, joined_on = lifetimes["first_day"], lifetimes["joined_on"]
    known = first_days.reindex(positives["user_id"]).to_numpy() < positives["day"]
    known &= positives["day"] < joined_on.reindex(positives["user_id"]).to_numpy()
    positives = positives.loc[known & (positives["known_day"] >= start), COLUMNS]
    if positives.empty:
        return AnchoredUsers(positives, 0, 0.0)
    others = first_days[~is_in(first_days.index, converters["user_id"])]
    anchors, counts = np.unique(positives["day"], return_counts=True)
    # Early days lose more draws to users not yet known, so they get more.
    known_share = np.searchsorted(np.sort(others.to_numpy()), anchors) / max(len(others), 1)
    edges = np.cumsum(counts / np.maximum(known_share, 0.25))
    drawn = anchors[np.searchsorted(edges / edges[-1], uniform(others.index, f"anchor {campaign_id}"))]
    negatives = pd.DataFrame({"user_id": others.index, "day": drawn, "label": False, "known_day": drawn})
    negatives = negatives[(others.to_numpy() < drawn) & (drawn < joined_on[others.index].to_numpy())]
    kept = np.argsort(uniform(negatives["user_id"], f"sample {campaign_id}"))[:max_negatives]
    return AnchoredUsers(pd.concat([positives, negatives.iloc[kept]]), len(others), 0.0)
