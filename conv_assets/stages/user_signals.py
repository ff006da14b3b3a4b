"""The stage that builds `user_signals`."""

from functools import cache, partial

from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.past_signals import SignalSources
from conv_assets.response.user_signals import SignalFacts, write_user_signals
from conv_assets.roster import Roster


def signal_sources(
    scope: StageScope, profiles: Profiles, people: People, campaign_vectors: Table
) -> SignalSources:
    """Gather what signals are made from. The stage must have `opt_outs` among its inputs, which is read when needed."""
    refusals = cache(partial(Refusals.read, scope))
    return SignalSources(profiles, people, campaign_vectors, lambda user_ids: refusals().cover(user_ids))


@stage(group="response", facts=SignalFacts, in_backfill=False, kept=True)
def user_signals(
    scope: StageScope,
    click_model: Artifact,
    conversion_model: Artifact,
    user_profiles: Profiles,
    people: People,
    campaign_vectors: Table,
    ad_events: Log,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per known user, with the signals that the click and conversion models read. Empty if they read none."""
    sources = signal_sources(scope, user_profiles, people, campaign_vectors)
    models = [click_model, conversion_model]
    return scope.build(partial(write_user_signals, scope, models, sources, ad_events, campaign_roster))
