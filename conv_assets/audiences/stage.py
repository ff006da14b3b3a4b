"""The `audience` asset: which audiences must be built, and what each rests on."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from conv_assets.audiences import objectives, uploads
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.record import HOLDOUT
from conv_assets.audiences.overrides import audience_settings, check_overrides, read_filters
from conv_assets.audiences.selection.planning import build_plan
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.sides import Sides, control_of
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, Roster

Published = Callable[[str, int], Artifact | None]
"""A campaign's audience as published for the latest as-of day before the given one."""


def _orders(
    scope: Scope, campaigns: list[Campaign], as_of: int, published: Published, rolled_back: Iterable[Artifact]
) -> list[AudienceRequest]:
    orders, withdrawn = [], defaultdict(list)
    for audience in rolled_back:
        withdrawn[audience.name].append(audience)
    for campaign, only in zip(campaigns, read_filters(scope, campaigns), strict=True):
        evaluation = scope.store.get(f"evaluation/{campaign.key}")
        previous, latest = (published(campaign.key, as_of + days) for days in (0, 1))
        since = list(filter(None, [latest, *withdrawn[f"audience/{campaign.key}"]]))
        settings = audience_settings(scope, campaign), campaign.settings(scope.settings.seeds)
        orders.append(AudienceRequest(campaign, *settings, only, evaluation, previous, since))
    return orders


def _other_audiences(scope: Scope, roster: Roster, campaigns: list[Campaign]) -> list[Artifact]:
    """This week's audiences of the campaigns that are not being built. They must share the holdout and the cap."""
    keys = {each.key for each in roster.active}.difference(each.key for each in campaigns)
    found = filter(None, (scope.store.find(f"audience/{key}") for key in sorted(keys)))
    others = [each for each in found if AudienceFacts.of(each).as_of == roster.as_of]
    for facts in map(AudienceFacts.of, others):
        for name in ("holdout_share", "max_per_user"):
            if getattr(facts, name) != getattr(scope.settings.audience, name):
                raise InputError(
                    f"audience.{name} has changed since the audience of {facts.key} was built, and it holds for "
                    "all audiences together. Do `conv-assets run` for all campaigns."
                )
    return others


def _warn(audiences: list[Artifact]) -> None:
    facts = list(map(AudienceFacts.of, audiences))
    for warning in filter(None, (each.warning for each in facts)):
        log.warning("%s", warning)
    if any("phone_without_country_code" in each.skipped for each in facts):
        log.warning('Phones without a country code were skipped. Set audience.phone_region, such as "US".')


def build_audiences(
    scope: StageScope,
    campaigns: list[Campaign],
    roster: Roster,
    published: Published = lambda *_: None,
    rolled_back: Iterable[Artifact] = (),
) -> list[Artifact]:
    """One row per user to target, best first, without converters and opt-outs; and the files to upload.

    `published` gives last week's audiences to compare with: `publishing.previous_audience` in a run.
    Xandr is also told to remove the users of the `rolled_back` audiences, which may have been uploaded.

    Under `max_per_user`, the given campaigns share the room that the other campaigns' stored audiences leave. Each
    then rests on those audiences and on its rivals' models, so a change to one campaign builds all again.
    """
    check_overrides(scope, roster.active)
    orders = _orders(
        scope, sorted(campaigns, key=lambda each: each.key), roster.as_of, published, rolled_back
    )
    cap, others = scope.settings.audience.max_per_user, _other_audiences(scope, roster, campaigns)
    if not cap or cap >= len(roster.active):
        cap, others = None, []
    rivals = cap and fingerprint([each.id for each in (*(order.evaluation for order in orders), *others)])
    plug_ins = list(map(code_version, [*objectives.MODULES.values(), *uploads.MODULES.values()]))

    sides = Sides.read(scope)

    def key(order: AudienceRequest) -> object:
        baseline = order.previous and (order.previous.id, AudienceFacts.of(order.previous).withdrawn)
        return baseline, rivals, plug_ins, sides.version(HOLDOUT, control_of(order.campaign.id))

    if stale := {
        order.campaign.key for order in orders if not scope.stored(order.campaign, params=key(order))
    }:
        planned = [order for order in orders if cap or order.campaign.key in stale]
        keys = {k: key(order) for k, order in enumerate(planned) if order.campaign.key in stale}
        build_plan(scope, planned, keys, others, cap, sides)
    _warn(audiences := [scope.store.get(f"audience/{campaign.key}") for campaign in campaigns])
    return audiences
