"""The campaigns of a run and its as-of day: the two facts that every later stage shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

import pandas as pd
from pydantic import ValidationError

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.project.inputs import Log, Table
from conv_assets.project.settings import describe_faults
from conv_assets.project.settings.section import Section
from conv_assets.project.store import Artifact, Day, Facts, Folder
from conv_assets.project.tables.ends import logs_end

NAME = "campaign_roster"
S = TypeVar("S", bound=Section)


class RosterFacts(Facts):
    """The run's as-of day, how many campaigns there are, and how many of them are active."""

    as_of: Day
    rows: int
    active: int


@dataclass(frozen=True)
class Campaign:
    """One campaign of the roster.

    Attributes:
        id: Its `campaign_id` in the input.
        key: Its partition key and folder name, which is the id if that is plain enough.
        name: Its name in `campaigns`, or else its id.
        active: False once it has ended.
        columns: The filled cells of its row in `campaigns`.
    """

    id: str
    key: str
    name: str
    active: bool
    columns: Mapping[str, Any]

    def settings(self, section: S, prefix: str = "") -> S:
        """Return `section` with this campaign's overrides: the columns named `prefix` + a key of the section."""
        keys = [key for key in type(section).model_fields if prefix + key in self.columns]
        try:
            return section.overridden({key: self.columns[prefix + key] for key in keys})
        except ValidationError as error:
            raise InputError(f"campaigns, campaign {self.id!r}: {prefix}{describe_faults(error)}") from None


@dataclass(frozen=True)
class Roster:
    """The asset `campaign_roster`, in memory.

    Attributes:
        artifact: The version that it was read from.
        as_of: Events count when they are before this day, in days since 1970.
        campaigns: Every campaign that a table names, by key and in order of key.
    """

    artifact: Artifact
    as_of: int
    campaigns: Mapping[str, Campaign]

    @staticmethod
    def open(scope: Scope) -> "Roster":
        """Read the stored roster, for a stage that takes it as an input."""
        return read_roster(scope)

    @property
    def active(self) -> list[Campaign]:
        """The campaigns that have not ended."""
        return [campaign for campaign in self.campaigns.values() if campaign.active]


def read_roster(scope: Scope) -> Roster:
    """Return the stored roster. Raises `InputError` if it has not been built."""
    artifact = scope.store.get(NAME)
    campaigns = {}
    for row in artifact.folder.read_table(tables.ROWS).to_pylist():
        key = row.pop("_key")
        active = row.pop("_active")
        cells = {column: value for column, value in row.items() if value is not None}
        name = cells.get("name", row["campaign_id"])
        campaigns[key] = Campaign(row["campaign_id"], key, name, active, cells)
    return Roster(artifact, RosterFacts.of(artifact).as_of, campaigns)


def choose_as_of(scope: Scope, as_of: date | None, scheduled_for: date | None) -> int:
    """Return the as-of day in days since 1970: `as_of`, or else the day after the logs end, up to `scheduled_for`."""
    if as_of:
        return day_number(as_of)
    day = logs_end(scope)
    return min(day, day_number(scheduled_for)) if scheduled_for else day


def write_roster(
    scope: Scope, ad_events: Log, creatives: Table, campaigns: Table, as_of: int, folder: Folder
) -> RosterFacts:
    """Write one row for each campaign that a table names, with its key and whether it is active on the as-of day.

    Raises:
        InputError: No ad event lies in the training window.
    """
    window = scope.settings.seeds.window_days
    with scope.sql() as sql:
        ad_events.scan(sql)
        days = sql.sql(
            "SELECT DISTINCT campaign_id, timestamp::DATE - DATE '1970-01-01' AS day FROM ad_events"
        ).df()
    recent = days[days["day"] >= as_of - window]
    if not (recent["day"] < as_of).any():
        raise InputError(
            f"ad_events: no event lies in the training window, the {window} days "
            f"before {day_date(as_of)}. The events run from {day_date(days['day'].min())} to "
            f"{day_date(days['day'].max())}. Change --as-of or seeds.window_days."
        )
    described = campaigns.read()
    listed = {*described["campaign_id"], *creatives.read()["campaign_id"]}
    ended = described.loc[pd.to_datetime(described["end_date"]) < pd.Timestamp(day_date(as_of))]
    active = (listed | set(recent["campaign_id"])) - set(ended["campaign_id"])

    rows = pd.DataFrame({"campaign_id": sorted(listed | set(days["campaign_id"]))})
    rows["_key"] = rows["campaign_id"].map(campaign_key)
    rows["_active"] = rows["campaign_id"].isin(active)
    folder.write_table(tables.ROWS, rows.merge(described, how="left").sort_values("_key"))
    return RosterFacts(as_of=as_of, rows=len(rows), active=len(active))
