"""Deciding which new audiences stay out of service because their campaign fails `no_likely_leak`.

The decision is made on the stored results, before anything is written. The run still gets the campaign's new models
and evidence, so that `score`, `explain` and the report work. Only `audience/KEY` is left out of it, or is replaced by
the list in service where `carry_over` allows that.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from conv_assets.audiences.overrides import audience_settings
from conv_assets.evaluation.checks import leak_warning
from conv_assets.project import Project
from conv_assets.project.store import Artifact
from conv_assets.publishing.carry_over import why_not_carried
from conv_assets.publishing.history import Run
from conv_assets.report.notices import LeakNotice
from conv_assets.roster import Campaign, read_roster

CHECK = "no_list_withheld"
"""The name of the asset check on `published_output` that reports this decision."""


@dataclass(frozen=True)
class Screening:
    """The artifacts that may be published, and by campaign key what was decided about each likely leak."""

    artifacts: dict[str, Artifact]
    notices: dict[str, LeakNotice]


def _withhold(project: Project, campaign: Campaign, new_list: Artifact, served: Run | None) -> LeakNotice:
    """Return the notice for a withheld list, which says what becomes of the list in service."""
    if served is None or new_list.name not in served.artifacts:
        earlier = served.leaks.get(campaign.key) if served else None
        return LeakNotice(action="withheld", removed_because=earlier.removed_because if earlier else None)
    if reason := why_not_carried(project, campaign, new_list, served):
        return LeakNotice(action="withheld", removed_because=reason)
    return LeakNotice(action="withheld", carried_from_run=served.first_run_of(campaign.key))


def _was_forced(served: Run | None, campaign: Campaign, new_list: Artifact, is_refresh: bool) -> bool:
    """Return whether the user has already forced this very list into service or, in a refresh, one of its model."""
    if served is None or not (is_refresh or served.ids.get(new_list.name) == new_list.id):
        return False
    notice = served.leaks.get(campaign.key)
    return notice is not None and notice.action == "forced"


def screen_for_leaks(
    project: Project,
    artifacts: Mapping[str, Artifact],
    served: Run | None,
    drawn: Collection[str] | None,
    force: bool,
    is_refresh: bool = False,
) -> Screening:
    """Withhold the new list of each campaign that has a likely leak, unless the user has overridden that.

    Args:
        project: Its store holds the roster and the settings that the results were built with.
        artifacts: The stored results, by name.
        served: The run in service, if there is one.
        drawn: The keys of the only campaigns with new lists, if not all have one. What was decided about the others
            stands, even with `force`.
        force: Whether to publish the lists all the same.
        is_refresh: Whether the models are those in service. A refresh overrides no more than their run did.
    """
    allowed, notices = dict(artifacts), {}
    for campaign in read_roster(project).active:
        if served and drawn is not None and campaign.key not in drawn:
            if campaign.key in served.leaks:
                notices[campaign.key] = served.leaks[campaign.key]
            continue
        new_list = artifacts.get(f"audience/{campaign.key}")
        if new_list is None or leak_warning(artifacts[f"evidence/{campaign.key}"]) is None:
            continue
        if audience_settings(project, campaign).allow_leak:
            notice = LeakNotice(action="allowed")
        elif (force and not is_refresh) or _was_forced(served, campaign, new_list, is_refresh):
            notice = LeakNotice(action="forced")
        else:
            notice = _withhold(project, campaign, new_list, served)
            del allowed[new_list.name]
            if served and notice.carried_from_run is not None:
                allowed[new_list.name] = served.artifacts[new_list.name]
        notices[campaign.key] = notice
    return Screening(allowed, notices)
