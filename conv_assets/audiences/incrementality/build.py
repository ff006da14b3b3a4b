"""Builds the `incrementality` asset: `incrementality.csv` and `promised.csv`."""

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.added import added_table
from conv_assets.audiences.incrementality.conversions import logged_only_after_ads, read_conversions
from conv_assets.audiences.incrementality.planning import with_plans
from conv_assets.audiences.incrementality.promises import promised_table, with_intervals
from conv_assets.audiences.incrementality.record import Record
from conv_assets.audiences.incrementality.verdicts import TOO_EARLY
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.inputs import PerCampaign
from conv_assets.project.store import OUTPUT, Artifact, Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.project.tables.ends import logs_end
from conv_assets.roster import Roster

NAME = "incrementality"
_PROMISED = "promised.parquet"


class IncrementalityFacts(Facts):
    """The headline figures, which are those of the row for all campaigns together."""

    rows: int = 0
    summary: str = "No audience has been in service for a day yet."
    verdict: str | None = None
    added_conversions: float | None = None
    added_revenue: float | None = None


def _write(folder: Folder, stored: str, published: str, rows: pd.DataFrame) -> None:
    folder.write_table(stored, rows)
    flags = {name: rows[name].map({True: "true", False: "false"}) for name in rows.select_dtypes(bool)}
    write_csv(folder / OUTPUT, published, rows.assign(**flags).round(3).convert_dtypes())


def build_incrementality(scope: StageScope, audiences: PerCampaign, roster: Roster) -> Artifact:
    """Return the tables of what the ads have added, and of what each audience promised and delivered."""
    record = Record.open(scope)
    campaigns = [campaign for campaign in roster.active if audiences.find(campaign.key)]

    def write(folder: Folder) -> IncrementalityFacts:
        end = min(roster.as_of, logs_end(scope))
        since = record.first_day or end
        conversions = read_conversions(scope, since)
        only_after_ads = logged_only_after_ads(scope, since) if record.is_randomised else ()
        added = added_table(record, conversions, end, only_after_ads)
        # While it is too early, the estimate is mostly noise, and a reader would still take it for the answer.
        added.loc[added["verdict"] == TOO_EARLY, ["added_conversions", "added_revenue"]] = np.nan
        added = with_plans(added, [AudienceFacts.of(audiences[campaign.key]) for campaign in campaigns])
        _write(folder, tables.ROWS, "incrementality.csv", added)
        promised = with_intervals(scope, promised_table(record, conversions, end), end)
        _write(folder, _PROMISED, "promised.csv", promised)
        total = added.iloc[0].dropna().to_dict() if len(added) else {}
        return IncrementalityFacts.model_validate(total | {"rows": len(added)})

    return scope.build(write, over=campaigns, params=record.version)


def read_added(scope: Scope) -> pd.DataFrame:
    """Return the rows of `incrementality.csv`: the total, and then each campaign that has had an audience."""
    return scope.store.get(NAME).folder.read_frame(tables.ROWS)


def read_promised(scope: Scope) -> pd.DataFrame:
    """Return the rows of `promised.csv`: each campaign's promised and delivered conversions, by as-of day."""
    return scope.store.get(NAME).folder.read_frame(_PROMISED)
