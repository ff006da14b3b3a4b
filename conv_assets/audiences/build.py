"""Builds the `audience` asset: works out which audiences are stale, and what each one's cache key holds."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from conv_assets.audiences import objectives, uploads
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.record import HOLDOUT
from conv_assets.audiences.overrides import audience_settings, check_overrides
from conv_assets.audiences.selection.planning import select_and_write
from conv_assets.audiences.selection.requests import AudienceInputs, AudienceRequest
from conv_assets.audiences.sides import control_of
from conv_assets.evaluation.checks import leak_warning
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import log
from conv_assets.project.inputs import PerCampaign
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, Roster
from conv_assets.targeting.filters import read_filters

Published = Callable[[str, int], Artifact | None]
"""Given a campaign's key and a day, returns its audience as published for the latest as-of day before that one."""


def _make_requests(
    scope: Scope,
    inputs: AudienceInputs,
    campaigns: list[Campaign],
    published: Published,
    last_week: Published,
    rolled_back: Iterable[Artifact],
) -> list[AudienceRequest]:
    rolled_back_by_name = defaultdict(list)
    for audience in rolled_back:
        rolled_back_by_name[audience.name].append(audience)
    requests = []
    for campaign, user_filter in zip(campaigns, read_filters(scope, campaigns), strict=True):
        latest = published(campaign.key, inputs.roster.as_of + 1)
        evaluation, profiles = inputs.evaluations[campaign.key], inputs.profiles
        is_refreshed = evaluation.built_from.get(profiles.artifact.name) != profiles.artifact.id
        requests.append(
            AudienceRequest(
                campaign=campaign,
                settings=audience_settings(scope, campaign),
                seeds=campaign.settings(scope.settings.seeds),
                filter=user_filter,
                evaluation=evaluation,
                previous=published(campaign.key, inputs.roster.as_of),
                last_week=last_week(campaign.key, inputs.roster.as_of),
                trained_as_of=profiles.facts.trained_as_of if is_refreshed else None,
                published_since=list(
                    filter(None, [latest, *rolled_back_by_name[f"audience/{campaign.key}"]])
                ),
            )
        )
    return requests


def _with_leak_ceiling(request: AudienceRequest, evidence: Artifact | None) -> AudienceRequest:
    """Limit a campaign whose new list will be withheld to the size of the earlier list, which stands in for it.

    A leak inflates the scores, so the campaign would otherwise win most of the budget, and spend none of it.
    """
    if request.settings.allow_leak or evidence is None or leak_warning(evidence) is None:
        return request
    return replace(request, leak_ceiling=AudienceFacts.of(request.previous).rows if request.previous else 0)


def _other_audiences(scope: Scope, roster: Roster, campaigns: list[Campaign]) -> list[Artifact]:
    """Return the stored audiences of the active campaigns that are not being built, whatever their day."""
    keys = {campaign.key for campaign in roster.active} - {campaign.key for campaign in campaigns}
    return list(filter(None, (scope.store.find(f"audience/{key}") for key in sorted(keys))))


def _of_today(scope: Scope, roster: Roster, audiences: list[Artifact]) -> list[Artifact]:
    """Return those of the audiences that are as of the roster's day.

    Raises:
        InputError: One of them was built with another `holdout_share`, `max_per_user` or `budget`.
    """
    existing = [audience for audience in audiences if AudienceFacts.of(audience).as_of == roster.as_of]
    for facts in map(AudienceFacts.of, existing):
        for name in ("holdout_share", "max_per_user", "budget"):
            if getattr(facts, name) != getattr(scope.settings.audience, name):
                raise InputError(
                    f"audience.{name} has changed since the audience of {facts.key} was built, and it holds for "
                    "all audiences together. Do `conv-assets run` for all campaigns."
                )
    return existing


def _warn_of_idle_cool_offs(requests: list[AudienceRequest]) -> None:
    is_set = any(request.settings.cool_off_days for request in requests)
    if is_set and not any(request.filter.cool_off_days for request in requests):
        log.warning("cool_off_days has no effect without repeat = true, so converters stay out for good.")


def _log_warnings(audiences: list[Artifact]) -> None:
    all_facts = list(map(AudienceFacts.of, audiences))
    for facts in all_facts:
        if facts.warning:
            log.warning("%s", facts.warning)
    if any("phone_without_country_code" in facts.skipped for facts in all_facts):
        log.warning('Phones without a country code were skipped. Set audience.phone_region, such as "US".')


def build_audiences(
    scope: StageScope,
    inputs: AudienceInputs,
    evidence: PerCampaign,
    campaigns: list[Campaign],
    published: Published,
    last_week: Published,
    rolled_back: Iterable[Artifact],
) -> list[Artifact]:
    """Return the campaigns' audiences, and build those that are stale.

    Under `max_per_user` or a `budget`, the campaigns share the capacity and the money that the other campaigns' stored
    audiences leave. Each then depends on those audiences and on its rivals' rows and models, so a change to one
    campaign builds all of them again.

    Args:
        scope: The `audience` stage's scope.
        inputs: The assets that all campaigns share.
        evidence: Says which campaigns have a likely leak, which must not win them more of a `budget`.
        campaigns: The campaigns to build.
        published: Finds the audiences that the new ones replace, to list the changes.
        last_week: Finds last week's audiences, to measure how they did.
        rolled_back: Audiences that were rolled back. They may have been uploaded, so Xandr must remove their users.
    """
    roster = inputs.roster
    check_overrides(scope, roster.active)
    by_key = sorted(campaigns, key=lambda campaign: campaign.key)
    requests = _make_requests(scope, inputs, by_key, published, last_week, rolled_back)
    others = _other_audiences(scope, roster, campaigns)
    existing = _of_today(scope, roster, others)
    # In a refresh, the campaigns that wait for a training keep their earlier lists, and the money for them.
    is_refresh = any(request.trained_as_of is not None for request in requests)
    paid_for = others if is_refresh else existing
    max_per_user, budget = scope.settings.audience.max_per_user, scope.settings.audience.budget
    if max_per_user and max_per_user >= len(roster.active):  # No user can exceed the limit.
        max_per_user = None
    if budget:
        requests = [_with_leak_ceiling(request, evidence.find(request.campaign.key)) for request in requests]
        budget = max(budget - sum(AudienceFacts.of(audience).cost or 0 for audience in paid_for), 0)
    rivals = None
    if max_per_user or budget is not None:
        artifacts = [*(request.evaluation for request in requests), *paid_for]
        terms = [(request.campaign.columns, request.leak_ceiling) for request in requests]
        rivals = fingerprint([[artifact.id for artifact in artifacts], terms])
    plug_ins = list(map(code_version, [*objectives.MODULES.values(), *uploads.MODULES.values()]))

    def cache_params(request: AudienceRequest) -> object:
        earlier = filter(None, (request.previous, request.last_week))
        baseline = [(audience.id, AudienceFacts.of(audience).withdrawn) for audience in earlier]
        return baseline, rivals, plug_ins, inputs.sides.version(HOLDOUT, control_of(request.campaign.id))

    stale_keys = {
        request.campaign.key
        for request in requests
        if not scope.stored(request.campaign, params=cache_params(request))
    }
    if stale_keys:
        _warn_of_idle_cool_offs(requests)
        if not rivals:
            requests = [request for request in requests if request.campaign.key in stale_keys]
        to_store = {
            index: cache_params(request)
            for index, request in enumerate(requests)
            if request.campaign.key in stale_keys
        }
        select_and_write(
            scope, inputs, requests, to_store, existing if max_per_user else [], max_per_user, budget
        )
    audiences = [scope.store.get(f"audience/{campaign.key}") for campaign in campaigns]
    _log_warnings(audiences)
    return audiences
