"""The profiled users, and which of them each campaign may reach."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.features.profiles import Profiles
from conv_assets.keys import uniform
from conv_assets.project import Project
from conv_assets.roster import Campaign, read_roster
from conv_assets.settings.audience import AudienceSettings
from conv_assets.training.pooled_fit import require_built_from

_HEAVY_QUANTILE = 0.95
_ALWAYS_HUMAN_EVENTS = 200


def among(texts: pd.Series, listed: pd.Series) -> np.ndarray:
    """`Series.isin` without its Python loop over `listed`. A missing text is among none."""
    sought, known = (pa.array(each.astype("str"), pa.large_string()) for each in (texts, listed))
    return np.array(pc.is_in(sought, known, skip_nulls=True), bool)


def current_profiles(project: Project) -> Profiles:
    """Refuses profiles of another as-of day than the run's."""
    profiles, roster = Profiles.open(project), read_roster(project)
    if profiles.artifact.meta["as_of"] != roster.as_of:
        require_built_from(profiles.artifact, roster.artifact)
    return profiles


@dataclass(frozen=True)
class Population:
    """A user's position counts through all shards."""

    users: pd.DataFrame
    """The columns of `Profiles.users`, `opted_out`, and `draw`, which breaks ties."""
    starts: np.ndarray
    """Each shard's first position, then the number of users."""
    opt_outs: pd.Series
    _machines: dict[tuple[int, float], np.ndarray] = field(default_factory=dict, repr=False)

    @staticmethod
    def read(project: Project, profiles: Profiles) -> "Population":
        shards = [profiles.users(shard) for shard in range(profiles.shards)]
        users = pd.concat(shards, ignore_index=True)
        opt_outs = tables.read_small(project, "opt_outs")["user_id"]
        users["opted_out"] = among(users["user_id"], opt_outs)
        users["draw"] = np.concatenate([uniform(shard["user_id"], "rank") for shard in shards])
        return Population(users, np.cumsum([0, *map(len, shards)]), opt_outs)

    def machines(self, settings: AudienceSettings) -> np.ndarray:
        """Whether each user has too many events in a day, or far more than the network's heavy users."""
        limits = settings.max_daily_events, settings.max_volume_ratio
        if limits not in self._machines:
            events, busiest = (self.users[name].to_numpy() for name in ("events", "busiest_day_events"))
            heavy = np.quantile(events[events > 0], _HEAVY_QUANTILE, method="lower") if events.any() else 0
            most = max(settings.max_volume_ratio * heavy, _ALWAYS_HUMAN_EVENTS)
            self._machines[limits] = (busiest > settings.max_daily_events) | (events > most)
        return self._machines[limits]

    def reasons(
        self, settings: AudienceSettings, converters: np.ndarray, span: slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """Who is left out among the positions in `span`, each under the first reason that holds."""
        start, stop, _ = span.indices(len(self.users))
        opted_out, converted = self.users["opted_out"].to_numpy()[span], np.zeros(stop - start, bool)
        converted[converters[(start <= converters) & (converters < stop)] - start] = True
        return {
            "opted_out": opted_out,
            "converted": converted & ~opted_out,
            "machine_like": self.machines(settings)[span] & ~converted & ~opted_out,
        }

    def eligible(
        self, settings: AudienceSettings, converters: np.ndarray, span: slice = slice(None)
    ) -> np.ndarray:
        return ~np.any(list(self.reasons(settings, converters, span).values()), axis=0)


def read_converters(
    project: Project, population: Population, campaigns: list[Campaign], as_of: int
) -> list[pd.DataFrame]:
    """For each campaign: `user_id`, the `day` of the first conversion, and `position` (-1 if none)."""
    with project.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(project, "ad_events"))
        sql.register("wanted", pd.DataFrame({"campaign_id": pd.array([c.id for c in campaigns], "string")}))
        rows = sql.sql(f"""
            SELECT campaign_id, user_id, min(timestamp)::DATE - DATE '1970-01-01' AS day
            FROM ad_events SEMI JOIN wanted USING (campaign_id)
            WHERE event = 'conversion' AND user_id NOT NULL AND timestamp < DATE '{day_date(as_of)}'
            GROUP BY ALL
        """).to_arrow_table()
    found = pc.index_in(rows["user_id"], pa.array(population.users["user_id"], pa.large_string())).fill_null(
        -1
    )
    frame = rows.append_column("position", found).to_pandas()
    by_campaign = dict(list(frame.groupby("campaign_id")))
    return [by_campaign.get(campaign.id, frame[:0]) for campaign in campaigns]
