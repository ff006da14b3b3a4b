"""Converts the JSON records of artifacts and of published runs to today's format."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from conv_assets.project.basics.keys import uniform
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store.folder import FORMAT_VERSION, Folder

Record = dict[str, Any]

_ROSTER = "campaign_roster"
_DISCARDED_FROM_FORMAT_1 = ("evidence", "reasons")
"""These artifacts held other contents in format 1. No published run kept them, and they can be built again."""
_MAX_CONTROL_SHARE = 0.9


def upgrade_pointer(root: Folder, name: str, pointer: Record | None) -> Record | None:
    """Return an artifact's `current.json` in today's format.

    Args:
        root: The store's folder.
        name: The artifact's name.
        pointer: The record as it is stored, or None if there is none.

    Returns:
        The record, or None if the artifact must be treated as not built.
    """
    if pointer is None or pointer["format_version"] == FORMAT_VERSION:
        return pointer
    if pointer["format_version"] == 1 and name.partition("/")[0] in _DISCARDED_FROM_FORMAT_1:
        return None
    record = _upgrade_artifact(name, pointer, digests={})
    if _lacks_campaign(name, record):
        roster = (root / _ROSTER).read_record("current.json")
        return _with_campaign(root, name, record, roster, default_share=0.0)
    return record


def upgrade_run(root: Folder, run: Record) -> Record:
    """Return a published run's record in today's format. `root` is the store's folder."""
    checksums = run.get("checksums", {})  # format 1 kept the digests apart from the artifacts
    artifacts = {}
    for name, stored in run["artifacts"].items():
        record = _upgrade_artifact(name, stored, checksums.get(name, {}))
        if _lacks_campaign(name, record):
            default_share = run["facts"]["settings"]["audience"]["control_share"]
            record = _with_campaign(root, name, record, run["artifacts"].get(_ROSTER), default_share)
        artifacts[name] = record
    return run | {"artifacts": artifacts}


def _upgrade_artifact(name: str, record: Record, digests: Mapping[str, str]) -> Record:
    """Add the fields that format 1 lacks. It recorded no file sizes, so its files are not checked against any."""
    record = {"sizes": {}, "digests": digests} | record
    facts = record["meta"]
    if name.partition("/")[0].endswith("_weeks") and "rows_by_day" not in facts:
        # A slice of a log had one count for its week, which goes to its last day.
        record["meta"] = facts | {"rows_by_day": {facts.get("last_day", 0): facts["rows"]}}
    return record


def _lacks_campaign(name: str, record: Record) -> bool:
    return name.startswith("audience/") and record["meta"].get("campaign_id") is None


def _with_campaign(
    root: Folder, name: str, audience: Record, roster: Record | None, default_share: float
) -> Record:
    """Add to an audience of format 1 the id and the control share of its campaign, which it did not state."""
    facts = audience["meta"]
    campaign = _campaign_row(root, roster, facts["key"])
    share = 0.0
    if facts["control"]:
        settings = AudienceSettings(control_share=default_share)
        if campaign.get("audience_control_share") is not None:
            settings = settings.overridden({"control_share": campaign["audience_control_share"]})
        folder = root / audience.get("home", name) / audience["folder"]
        share = _fit_control_share(folder, campaign["campaign_id"], settings.control_share)
    return audience | {"meta": facts | {"campaign_id": campaign["campaign_id"], "control_share": share}}


def _campaign_row(root: Folder, roster: Record | None, key: str) -> Record:
    """Return the campaign's row of the roster. If that is lost, the key stands in for the id, as they seldom differ."""
    if roster is not None:
        with suppress(OSError, ValueError):
            for row in (root / _ROSTER / roster["folder"]).read_table("rows.parquet").to_pylist():
                if row["_key"] == key:
                    return row
    return {"campaign_id": key}


def _fit_control_share(audience: Folder, campaign_id: str, stated_share: float) -> float:
    """Return the share nearest to the stated one that splits the users into members and controls as they are listed.

    The stated share can be wrong, because a run's settings may be those of another campaign's backfill.
    """
    try:
        members, controls = (
            uniform(audience.read_frame(file, ["user_id"])["user_id"], f"control {campaign_id}")
            for file in ("rows.parquet", "control.parquet")
        )
    except (OSError, ValueError):  # a damaged list must not keep the run from being opened and repaired
        return stated_share
    lowest, highest = np.nextafter(controls.max(), 1), members.min(initial=_MAX_CONTROL_SHARE)
    return float(np.clip(stated_share, lowest, highest))
