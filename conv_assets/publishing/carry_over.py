"""Keeping a campaign's earlier list in service while its new one is withheld.

Taking the earlier list out would empty it on the ad platforms and stop a running campaign. So it stays, with its own
as-of day, for as long as it obeys today's rules. Users leave it, but nobody joins.
"""

from dataclasses import replace
from functools import partial

import pandas as pd

from conv_assets.audiences.converters import read_converters
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import group_files
from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.withdrawal import without_users
from conv_assets.evaluation.checks import leak_warning
from conv_assets.people import People
from conv_assets.project import Project, Scope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Artifact
from conv_assets.project.tables import goals
from conv_assets.publishing.history import Run, amended
from conv_assets.publishing.repair import repair_artifact
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Campaign, read_roster
from conv_assets.targeting.filters import read_filters
from conv_assets.targeting.past_days import passes_filters


def _changed_rule(project: Project, campaign: Campaign, new_list: Artifact, served: Run) -> str | None:
    """Name a rule on who may be listed, or where, that has changed since the list in service was drawn."""
    old, new = AudienceFacts.of(served.artifacts[new_list.name]), AudienceFacts.of(new_list)
    old_row = read_roster(served.seen_from(project)).campaigns[campaign.key].columns
    old_terms = served.facts["settings"]["features"]["blocked_terms"]
    has_changed = {
        column: old_row.get(column) != campaign.columns.get(column)
        for column in (*goals.COLUMNS, "conversion_id")
    }
    has_changed |= {
        "audience.only": (old.only, old.traits) != (new.only, new.traits),
        "audience.max_probability": old.max_probability != new.max_probability,
        "audience.cost_per_user": bool(new.budget) and old.cost_per_user != new.cost_per_user,
        "audience.holdout_share": old.holdout_share != new.holdout_share,
        "audience.destinations": old.uploads.keys() != new.uploads.keys(),
        "features.blocked_terms": not set(project.settings.features.blocked_terms) <= set(old_terms),
    }
    return next((rule for rule, changed in has_changed.items() if changed), None)


def why_not_carried(project: Project, campaign: Campaign, new_list: Artifact, served: Run) -> str | None:
    """Say why the campaign's list in service cannot stand in for `new_list`, or return None if it can.

    The reason completes the sentence "Its earlier list is out of service, because ...".
    """
    earlier = served.artifacts[new_list.name]
    evidence = served.artifacts.get(f"evidence/{campaign.key}")
    if evidence is None:
        return "the release that published it kept no record of its checks"
    if (
        not repair_artifact(project, earlier)
        or evidence.damaged_files()
        or served.artifacts[ROSTER].damaged_files()
    ):
        return "it is damaged in the store"
    notice = served.leaks.get(campaign.key)
    is_vetted = notice is not None and notice.action != "allowed"
    if not is_vetted and leak_warning(evidence) is not None:
        return "it has a likely leak too"
    facts = AudienceFacts.of(earlier)
    today = AudienceFacts.of(new_list).as_of
    if facts.as_of > today:
        return "it is of a later day than this run"
    if today >= facts.as_of + (facts.horizon_days or 0):
        return "the days that it was drawn for have passed"
    if rule := _changed_rule(project, campaign, new_list, served):
        return f"{rule} has changed since it was drawn"
    return None


def _selected_users(audience: Artifact) -> pd.Series:
    """Return the ids of the members and of those held back, who all count against `max_per_user`."""
    lists = [
        audience.folder.read_frame(file, ["user_id"])["user_id"] for file in group_files(audience).values()
    ]
    return pd.concat(lists, ignore_index=True)


def _converters(project: Project, campaign: Campaign, as_of: int, user_ids: pd.Series) -> pd.Series:
    """Return those of the users whom the campaign may no longer list because they have converted."""
    if campaign.settings(project.settings.seeds).repeat:
        return user_ids[:0]
    converted = read_converters(project, [campaign], as_of, [user_ids])["user_id"].to_pandas()
    return user_ids[is_in(People.open(project).person_ids(user_ids), converted)]


def _filtered_out(project: Project, campaign: Campaign, as_of: int, user_ids: pd.Series) -> pd.Series:
    """Return those of the users whom the campaign's traits or `cool_off_days` now leave out."""
    [user_filter] = read_filters(project, [campaign])
    if not (user_filter.traits or user_filter.cool_off_days):
        return user_ids[:0]
    people = pd.DataFrame({"user_id": People.open(project).person_ids(user_ids), "day": as_of})
    return user_ids[~passes_filters(project, [campaign], [people])[0]]


def _over_budget(
    project: Project, campaign: Campaign, audience: Artifact, leaving: pd.Series, other_lists: list[Artifact]
) -> pd.Series:
    """Return the last of the members who are not `leaving`, as far as the other lists leave no money for them."""
    settings = audience_settings(project, campaign)
    if not (settings.budget and settings.cost_per_user):
        return leaving[:0]
    members = audience.folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
    left = settings.budget - sum(AudienceFacts.of(other).cost or 0 for other in other_lists)
    return members[~is_in(members, leaving)].iloc[int(max(left, 0) / settings.cost_per_user) :]


def _at_capacity(user_ids: pd.Series, other_lists: list[Artifact], max_per_user: int | None) -> pd.Series:
    """Return those of the users who already have `max_per_user` places in the other lists."""
    if max_per_user is None or len(other_lists) < max_per_user:
        return user_ids[:0]
    places = sum(is_in(user_ids, _selected_users(audience)).astype(int) for audience in other_lists)
    return user_ids[places >= max_per_user]


def trim_carried_lists(project: Project, run: Run, scratch: Scope) -> Run:
    """Return the run without the users whom its carried lists may no longer hold, such as converters.

    The new lists keep their users. `scratch` holds today's `users`, and its store takes the working files.
    """
    if not run.carried_keys:
        return run
    campaigns = read_roster(project).campaigns
    artifacts = dict(run.artifacts)
    carried = {f"audience/{key}": campaigns[key] for key in run.carried_keys}
    other_lists = [audience for audience in run.audiences if audience.name not in carried]
    for name, campaign in carried.items():
        user_ids = _selected_users(artifacts[name])
        converted = _converters(project, campaign, run.as_of, user_ids)
        crowded_out = _at_capacity(user_ids, other_lists, project.settings.audience.max_per_user)
        leaving = pd.concat([converted, _filtered_out(project, campaign, run.as_of, user_ids), crowded_out])
        leaving = pd.concat([leaving, _over_budget(project, campaign, artifacts[name], leaving, other_lists)])
        if len(leaving):
            write = partial(without_users, scratch, artifacts[name], user_ids=leaving)
            artifacts[name] = amended(project, artifacts[name], write)
        other_lists.append(artifacts[name])
    return run if artifacts == run.artifacts else replace(run, artifacts=artifacts, file=None)
