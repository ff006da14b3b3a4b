"""Works out each campaign's audience settings, and checks that they make sense together."""

from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.audience import SAME_FOR_ALL, SIZES, AudienceSettings
from conv_assets.roster import Campaign
from conv_assets.targeting.filters import PREFIX, read_filters, traits_of
from conv_assets.targeting.traits import check_traits

_UNSIZED = {size: AudienceSettings.model_fields[size].default for size in SIZES}


def is_sized(settings: AudienceSettings) -> bool:
    """Return whether any of the settings that limit an audience's size is set."""
    return any(getattr(settings, size) is not unset for size, unset in _UNSIZED.items())


def audience_settings(scope: Scope, campaign: Campaign) -> AudienceSettings:
    """Return `[audience]` with the overrides in the campaign's `audience_*` columns.

    A campaign that states any size sets aside all the sizes in `settings.toml`.
    """
    section = scope.settings.audience
    settings = campaign.settings(section.model_copy(update=_UNSIZED), prefix=PREFIX)
    if not is_sized(settings):
        settings = campaign.settings(section, prefix=PREFIX)
    for key in SAME_FOR_ALL:
        if getattr(settings, key) != getattr(section, key):
            raise InputError(f"campaigns: {PREFIX}{key} is the same for all. Set it in settings.toml.")
    segments = ("xandr_segment", "xandr_control_segment")
    return settings.model_copy(
        update={key: getattr(settings, key).format(key=campaign.key) for key in segments}
    )


def _check_segments(shared: AudienceSettings, by_campaign: dict[str, AudienceSettings]) -> None:
    """Raise if two lists would be uploaded to one Xandr segment, or if segments are named both by id and by code."""
    owners = {shared.xandr_holdout_segment: "the holdout"} if shared.holdout_share else {}
    for campaign_id, settings in by_campaign.items():
        if "xandr" not in settings.destinations:
            continue
        lists = {"xandr_segment": "audience"}
        if settings.control_share:
            lists["xandr_control_segment"] = "control group"
        for key, kind in lists.items():
            segment = getattr(settings, key)
            owner = f"the {kind} of campaign {campaign_id!r}"
            if owners.setdefault(segment, owner) != owner:
                raise InputError(
                    f"campaigns: {owners[segment]} and {owner} share the Xandr segment {segment}, so "
                    f"each would remove the other's users. Give each its own {PREFIX}{key} in campaigns."
                )
    # A code may be all digits, as that of a numbered campaign is by default.
    ids = [segment for segment in owners if segment.isdigit() and segment not in by_campaign]
    codes = [segment for segment in owners if not segment.isdigit()]
    if ids and codes and not shared.xandr_member_id:
        raise InputError(
            f"Xandr reads an account's segments either as ids or as codes, but {owners[ids[0]]} has the id "
            f"{ids[0]}, and {owners[codes[0]]} the code {codes[0]}. Give every list an id, in xandr_segment, "
            "xandr_control_segment and xandr_holdout_segment. If all are codes, set audience.xandr_member_id."
        )


def check_overrides(scope: Scope, campaigns: list[Campaign]) -> None:
    """Raise an `InputError` on a bad cell, or on settings that contradict each other or the stored tables."""
    by_campaign = {campaign.id: audience_settings(scope, campaign) for campaign in campaigns}
    _check_segments(scope.settings.audience, by_campaign)
    for campaign_id, settings in by_campaign.items():
        lacking = [key for key in ("cost_per_user", "margin") if not getattr(settings, key)]
        if (settings.min_probability or 0) > (settings.max_probability or 1):
            raise InputError(
                f"Campaign {campaign_id!r} could list nobody: its min_probability, {settings.min_probability}, "
                f"is above its max_probability, {settings.max_probability}."
            )
        if settings.budget and not settings.cost_per_user:
            raise InputError(
                f"audience.budget is spent at each campaign's cost_per_user, but campaign {campaign_id!r} has none. "
                f"Set it under [audience], or in the column {PREFIX}cost_per_user of campaigns."
            )
        if settings.most_profitable and lacking:
            raise InputError(
                f"Campaign {campaign_id!r} is to take its most profitable size, but has no {lacking[0]}. "
                f"Set it under [audience], or in the column {PREFIX}{lacking[0]} of campaigns."
            )
    objectives = sorted({settings.objective for settings in by_campaign.values()})
    for key, shared in (("max_per_user", "users"), ("budget", "money")):
        if getattr(scope.settings.audience, key) and len(objectives) > 1:
            raise InputError(
                f"audience.{key} shares {shared} for the greatest total, but the campaigns' objectives "
                f"({', '.join(objectives)}) cannot be added up. Give all campaigns the same objective."
            )
    if scope.store.find("users") and (traits := traits_of(read_filters(scope, campaigns))):
        check_traits(scope, traits)
