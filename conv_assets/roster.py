"""The campaigns of a run and its as-of day: the two facts that every later stage shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

import pandas as pd
from pydantic import ValidationError

from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.project.settings import describe_faults
from conv_assets.project.settings.section import Section
from conv_assets.project.store import Artifact, Day, Facts, Folder
from conv_assets.project.tables.ends import logs_end

NAME = "campaign_roster"
S = TypeVar("S", bound=Section)


class RosterFacts(Facts):
    as_of: Day
    rows: int
    active: int


@dataclass(frozen=True)
class Campaign:
    id: str
    key: str
    name: str
    active: bool
    columns: Mapping[str, Any]
    """The filled cells of the campaign's row in `campaigns`."""

    def settings(self, section: S, prefix: str = "") -> S:
        """`section` with this campaign's overrides: the columns named `prefix` + a key of the section."""
        keys = [key for key in type(section).model_fields if prefix + key in self.columns]
        try:
            return section.overridden({key: self.columns[prefix + key] for key in keys})
        except ValidationError as error:
            raise InputError(f"campaigns, campaign {self.id!r}: {prefix}{describe_faults(error)}") from None


@dataclass(frozen=True)
class Roster:
    artifact: Artifact
    as_of: int
    """Events count when they are before this day."""
    campaigns: Mapping[str, Campaign]
    """By key, in order of key."""

    @staticmethod
    def open(scope: Scope) -> "Roster":
        """Read the stored roster, for a stage that takes it as an input."""
        return read_roster(scope)

    @property
    def active(self) -> list[Campaign]:
        return [campaign for campaign in self.campaigns.values() if campaign.active]


def read_roster(scope: Scope) -> Roster:
    artifact = scope.store.get(NAME)
    campaigns = {}
    for row in artifact.folder.read_table(tables.ROWS).to_pylist():
        key, active = row.pop("_key"), row.pop("_active")
        cells = {column: value for column, value in row.items() if value is not None}
        name = cells.get("name", row["campaign_id"])
        campaigns[key] = Campaign(row["campaign_id"], key, name, active, cells)
    return Roster(artifact, RosterFacts.of(artifact).as_of, campaigns)


def build_roster(scope: StageScope, as_of: date | None = None, scheduled_for: date | None = None) -> Artifact:
    """One row per campaign that any table names, and the run's as-of day. A backfill keeps the stored day.

    Without `as_of`, it is the day after the logs end, but no later than `scheduled_for`, a scheduled run's day.
    A campaign has ended once its `end_date` is past, or when only events before the window name it.
    """
    window = scope.settings.seeds.window_days
    if as_of:
        day = day_number(as_of)
    else:
        day = logs_end(scope)
        day = min(day, day_number(scheduled_for)) if scheduled_for else day

    def write(folder: Folder) -> RosterFacts:
        with scope.sql() as sql:
            tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
            days = sql.sql(
                "SELECT DISTINCT campaign_id, timestamp::DATE - DATE '1970-01-01' AS day FROM ad_events"
            ).df()
        current = days[days["day"] >= day - window]
        if not (current["day"] < day).any():
            raise InputError(
                f"ad_events: no event lies in the training window, the {window} days "
                f"before {day_date(day)}. The events run from {day_date(days['day'].min())} to "
                f"{day_date(days['day'].max())}. Change --as-of or seeds.window_days."
            )
        described = tables.read_small(scope, "campaigns")
        listed = {*described["campaign_id"], *tables.read_small(scope, "creatives")["campaign_id"]}
        ended = described.loc[pd.to_datetime(described["end_date"]) < pd.Timestamp(day_date(day))]
        rows = pd.DataFrame({"campaign_id": sorted(listed | set(days["campaign_id"]))})
        rows["_key"] = rows["campaign_id"].map(campaign_key)
        active = (listed | set(current["campaign_id"])) - set(ended["campaign_id"])
        rows["_active"] = rows["campaign_id"].isin(active)
        folder.write_table(tables.ROWS, rows.merge(described, how="left").sort_values("_key"))
        return RosterFacts(as_of=day, rows=len(rows), active=len(active))

    return scope.build(write, params=day)
