"""`conv-assets lookup`: everything that the store holds on one person."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa

from conv_assets.audiences import converters
from conv_assets.audiences.facts import ListFacts
from conv_assets.audiences.files import GROUPS
from conv_assets.audiences.incrementality.conversions import CONVERSIONS
from conv_assets.audiences.incrementality.record import LISTS, assignments_ledger
from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.audiences.refusals.stored import remembered
from conv_assets.audiences.withdrawal import lists_users
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import SUMMARY
from conv_assets.people.erasures import Erasures
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.ids import is_in
from conv_assets.project.tables.users import HISTORY
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.privacy.data_subjects import ids_of_people, with_scratch_store
from conv_assets.publishing.repair import damaged_models
from conv_assets.response import user_signals

Records = list[dict[str, Any]]


def _records(rows: pd.DataFrame) -> Records:
    """Return the rows as JSON would hold them, without their blank cells."""
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    return [{column: cell for column, cell in record.items() if cell is not None} for record in records]


def table_rows(project: Project, user_ids: pd.Series) -> dict[str, Records]:
    """Return these ids' rows in the stored input tables."""
    sections = {}
    with project.sql() as sql:
        sql.register("wanted", pa.table({"user_id": pa.array(user_ids, pa.string())}))

        def select(section: str) -> None:
            rows = sql.sql("FROM held SEMI JOIN wanted USING (user_id) ORDER BY ALL")
            sections[section] = _records(rows.to_arrow_table().to_pandas())

        for name in ("users", "identities", *tables.LOGS):
            if table := project.store.find(name):
                tables.scan(
                    sql, "held", tables.event_slices(project, name) if name in tables.LOGS else [table]
                )
                select(name)
        users = project.store.find("users")
        for section, file in (("contacts", tables.ALL_CONTACTS), ("users_history", HISTORY)):
            if users and file in users.sizes:
                sql.read_parquet(tables.exact(users.folder.url(file)), hive_partitioning=False).create_view(
                    "held"
                )
                select(section)
    return sections


def _profiles(project: Project, run: Run, user_ids: pd.Series) -> Records:
    """Return the profile that the run scored for each of these ids that has one."""
    profiles = Profiles.open(run.seen_from(project))
    records = []
    for shard in range(profiles.shards):
        profiled = profiles.users(shard)["user_id"]
        for user_id in profiled[is_in(profiled, user_ids)]:
            snapshot = profiles.at([user_id], run.as_of)
            labels = profiles.features["label"].take(snapshot.counts.indices)
            features = [
                {"feature": label, "count": int(count)}
                for label, count in zip(labels, snapshot.counts.data, strict=True)
            ]
            summary = dict(zip(SUMMARY, snapshot.summary[0].tolist(), strict=True))
            records.append(
                {"user_id": user_id, "as_of": str(day_date(run.as_of)), **summary, "features": features}
            )
    return records


def _memberships(history: History, user_ids: pd.Series) -> Records:
    records = []
    for run in history.runs:
        for artifact in filter(lists_users, run.artifacts.values()):
            known = {
                "run": run.number,
                "list": artifact.name,
                "as_of": str(day_date(ListFacts.of(artifact).as_of)),
            }
            for group, file in GROUPS.items():
                if artifact.folder.exists(file):
                    rows = artifact.folder.read_frame(file)
                    records += _records(rows[is_in(rows["user_id"], user_ids)].assign(group=group, **known))
    return records


def _ledger_rows(project: Project, user_ids: pd.Series) -> dict[str, Records]:
    """Return what the ledgers hold under the digests of these ids."""
    erasures = Erasures.read(project)
    names = user_ids.set_axis(erasures.key.digests(user_ids)).rename("user_id")

    def rows_of_person(rows: pd.DataFrame, column: str = "user") -> pd.DataFrame:
        return rows.join(names, on=column, how="inner").drop(columns=column)

    lists = LISTS.rows(project)[["list", "campaign_id", "as_of"]]
    assignments = []
    for campaign_id in lists["campaign_id"].unique():
        rows = (
            rows_of_person(assignments_ledger(campaign_id).rows(project))
            .merge(lists)
            .drop(columns=["list", "draw"])
        )
        assignments += _records(rows.assign(as_of=[str(day_date(day)) for day in rows["as_of"]]))
    conversions = pd.concat(
        [rows_of_person(CONVERSIONS.rows(project)), rows_of_person(converters.LEDGER.rows(project))]
    )
    refusals = rows_of_person(remembered(project), "value")
    refusals = refusals.assign(kind=refusals["kind"].replace({refusal_ledger.ID: "opted_out"}))
    return {
        "assignments": assignments,
        "conversions": _records(conversions.drop_duplicates(["campaign_id", "user_id", "timestamp"])),
        "refusals": _records(refusals[["user_id", "kind"]])
        + [{"user_id": user_id, "kind": "erased"} for user_id in user_ids[erasures.cover(user_ids)]],
    }


def holdings(project: Project, user_ids: pd.Series) -> dict[str, Records]:
    """Return what the store holds under these ids, by section. Sections that would be empty are left out."""
    history = History.read(project)
    sections = table_rows(project, user_ids)
    if history.in_service and not damaged_models(project, history.in_service):
        sections["profiles"] = _profiles(project, history.in_service, user_ids)
        signals = history.in_service.artifacts.get(user_signals.NAME)
        sections["signals"] = user_signals.UserSignals.read(signals, only=user_ids).records()
    sections |= {"audiences": _memberships(history, user_ids)} | _ledger_rows(project, user_ids)
    return {section: records for section, records in sections.items() if records}


def look_up(project: Project, name: str) -> dict[str, Any]:
    """Return all that is held on the person with this id or contact, under all their ids, as JSON would hold it.

    It answers for those who have opted out too. It changes nothing, and waits for no run.
    """
    with with_scratch_store(project) as scratch:
        user_ids = ids_of_people(scratch, [name])[name]
    if not (sections := holdings(project, user_ids)):
        raise InputError(
            f"Nothing is held on {name!r}. Ids must be spelt as in the input, and read by a run."
        )
    return {"ids": sorted(user_ids), **sections}
