"""When a feature occurs in relation to the campaign's conversions, and how often a conversion follows it.

The seed set cannot say: its non-converters are a sample, and its labels cover one week. So the profiles are read
again, for converters on the day of each conversion and for everyone on the as-of day.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.people import People
from conv_assets.project import Scope, tables

NEVER = np.inf
"""The number of days since something that has not happened."""
_LONGEST_LEAD_DAYS = 28
"""A conversion that comes later than this after an event is not taken to follow from it."""
_MOST_CONVERSIONS = 3000
_FEWEST_HOLDERS = 5
_ENOUGH_UNCONVERTED = 500


@dataclass(frozen=True)
class Conversions:
    """The days on which each person converted on one campaign."""

    rows: pd.DataFrame
    """The distinct `person_id, day`, in order of day."""
    people: People

    def days_since(self, user_ids: pd.Series, days: np.ndarray | int) -> np.ndarray:
        """Return for each id the days from its person's last conversion before the given day to it, or `NEVER`."""
        asked = pd.DataFrame({"person_id": self.people.person_ids(user_ids).to_numpy(), "until": days})
        pairs = asked.astype({"person_id": "str"}).reset_index(names="row").merge(self.rows)
        pairs = pairs[pairs["day"] < pairs["until"]]
        gaps = (pairs["until"] - pairs["day"]).groupby(pairs["row"]).min()
        since = np.full(len(asked), NEVER)
        since[gaps.index.to_numpy(int)] = gaps.to_numpy()
        return since


def read_conversions(scope: Scope, campaign_ids: list[str], as_of: int) -> dict[str, Conversions]:
    """Return the conversions before `as_of` of each of these campaigns, by its id."""
    people = People.open(scope)
    with scope.sql() as sql:
        people.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        sql.register("wanted", pa.table({"campaign_id": pa.array(campaign_ids, pa.string())}))
        rows = sql.sql(f"""
            SELECT DISTINCT campaign_id, user_id AS person_id, (timestamp::DATE - DATE '1970-01-01')::BIGINT AS day
            FROM ad_events SEMI JOIN wanted USING (campaign_id)
            WHERE event = 'conversion' AND user_id IS NOT NULL AND day < {as_of} ORDER BY day, person_id
        """).df()
    rows = rows.astype({"person_id": "str"})
    by_campaign = dict(list(rows.groupby("campaign_id")))
    return {
        campaign_id: Conversions(by_campaign.get(campaign_id, rows[:0])[["person_id", "day"]], people)
        for campaign_id in campaign_ids
    }


def _ages(snapshot: Snapshot, columns: np.ndarray) -> np.ndarray:
    """Return, as (rows, columns), the days since each of these features was last seen, or `NEVER`."""
    counts = snapshot.counts
    ages = sparse.csr_array((snapshot.ages, counts.indices, counts.indptr), counts.shape)[
        :, columns
    ].toarray()
    return np.where(ages > 0, ages, NEVER)


def _ages_before(
    profiles: Profiles, people: People, conversions: pd.DataFrame, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `_ages` on the day of each conversion, and whether the person had any profile by then.

    All of the person's ids count, because a cookie is often linked only by the conversion itself.
    """
    numbered = conversions.assign(row=np.arange(len(conversions)))
    aliases = numbered.merge(people.aliases_of(numbered["person_id"]))
    asked = pd.concat([numbered.assign(user_id=numbered["person_id"]), aliases])
    snapshot, rows = (
        profiles.at(asked["user_id"].to_numpy(), asked["day"].to_numpy()),
        asked["row"].to_numpy(),
    )
    ages = np.full((len(conversions), len(columns)), NEVER)
    np.minimum.at(ages, rows, _ages(snapshot, columns))
    return ages, np.bincount(rows, np.diff(snapshot.counts.indptr), len(conversions)) > 0


@dataclass(frozen=True)
class Timing:
    """Each array has one entry, or one column, for each feature that was examined."""

    lead_days: np.ndarray
    """(conversions, features): how many days before the conversion the feature was last seen, or `NEVER`."""
    converted: np.ndarray
    """The number of its holders who converted soon afterwards."""
    unconverted: np.ndarray
    """The number of its holders who have had as much time, and have not converted."""

    @property
    def precedes(self) -> np.ndarray:
        """The share of conversions that the feature came before, on an earlier day."""
        return np.isfinite(self.lead_days).sum(axis=0) / max(len(self.lead_days), 1)

    @property
    def follow_through(self) -> np.ndarray:
        """The share of its holders who went on to convert. It is NaN if there are too few to tell."""
        holders = self.converted + self.unconverted
        return self.converted / np.where(holders >= _FEWEST_HOLDERS, holders, np.nan)

    def has_fixed_lead(self, feature: int) -> bool:
        """Return whether the conversion nearly always comes the same time later, as a delay in logging makes it."""
        leads = self.lead_days[np.isfinite(self.lead_days[:, feature]), feature]
        return bool(len(leads) and np.mean(abs(leads - np.median(leads)) <= 1) >= 0.9)

    def is_same_event(self, feature: int, other: int) -> bool:
        """Return whether two features occur on the same days for converters, and about as often for the rest."""
        held = np.isfinite(self.lead_days[:, feature])
        same_day = self.lead_days[held, feature] == self.lead_days[held, other]
        fewer, more = sorted(self.unconverted[[feature, other]])
        return bool(held.any() and same_day.mean() >= 0.9 and fewer >= 0.8 * more)


def measure_timing(
    profiles: Profiles, columns: np.ndarray, conversions: Conversions, first_day: int, repeat: bool
) -> Timing:
    """Measure some features' timing against one campaign's conversions.

    Args:
        profiles: The profiles that the campaign was trained on.
        columns: The features to examine, as columns of the profiles.
        conversions: The campaign's conversions.
        first_day: The day of the earliest example. Earlier conversions and events are not counted.
        repeat: Whether a converter may convert again. If not, what they do afterwards is not counted.
    """
    as_of = profiles.facts.as_of
    is_event = profiles.features["source"].to_numpy()[columns] != "demographic"
    counted = conversions.rows if repeat else conversions.rows.drop_duplicates("person_id")
    counted = counted[counted["day"] >= first_day]
    sample = counted.sample(min(len(counted), _MOST_CONVERSIONS), random_state=0)
    days = sample["day"].to_numpy()
    leads, has_profile = _ages_before(profiles, conversions.people, sample, columns)
    since = conversions.days_since(sample["person_id"], days)
    leads[is_event & ((leads >= since[:, None]) | (leads > _LONGEST_LEAD_DAYS))] = NEVER

    # Both counts cover the same events: those that today's profiles still hold, and whose conversion would be due.
    oldest = min(profiles.facts.profile_days, as_of - first_day)
    newest = np.array(
        [np.quantile(days[days < NEVER], 0.9) if (days < NEVER).any() else 0 for days in leads.T]
    )

    def is_counted(ages: np.ndarray) -> np.ndarray:
        return np.isfinite(ages) & (~is_event | ((ages > newest) & (ages <= oldest)))

    followed = (
        pd.DataFrame(is_counted(leads + (as_of - days)[:, None]))
        .groupby(sample["person_id"].to_numpy())
        .any()
    )
    converted = followed.sum().to_numpy() * len(counted) / max(len(sample), 1)

    unconverted, shards_read = np.zeros(len(columns)), 0
    for shard in range(profiles.shards):
        ages = _ages(profiles.shard_at(shard, as_of), columns)
        holders = np.flatnonzero(np.isfinite(ages).any(axis=1))
        ages, user_ids = ages[holders], profiles.users(shard)["user_id"].iloc[holders]
        since = conversions.days_since(user_ids, as_of)[:, None]
        is_open = (since == NEVER) | (repeat & is_event & (ages < since))
        unconverted += (is_counted(ages) & is_open).sum(axis=0)
        shards_read += 1
        if unconverted.min() >= _ENOUGH_UNCONVERTED:  # Shards are random samples of the users.
            break
    return Timing(leads[has_profile], converted, unconverted * profiles.shards / shards_read)
