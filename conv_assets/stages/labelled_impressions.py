"""The stage that builds `labelled_impressions`."""

from functools import partial

from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.labels import LABEL_SETTINGS, LabelFacts, write_labelled_impressions
from conv_assets.roster import Roster
from conv_assets.stages.user_signals import signal_sources


@stage(
    group="response",
    settings=[
        *(f"response.{key}" for key in sorted(LABEL_SETTINGS)),
        "seeds.post_click_days",
        "seeds.share_data",
    ],
    facts=LabelFacts,
    in_backfill=False,
    in_refresh=False,
)
def labelled_impressions(
    scope: StageScope,
    ad_events: Log,
    people: People,
    opt_outs: Table,
    user_profiles: Profiles | None,
    campaign_vectors: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per impression, with its click, the conversions that followed, and what was known of its user before.

    `views.parquet`: the clicked impressions and a sample of the rest. `clicks.parquet`: the clicked ones
    with their conversions. `rows.parquet`: counts by campaign.
    """
    sources = signal_sources(scope, user_profiles, people, campaign_vectors) if user_profiles else None
    return scope.build(
        partial(write_labelled_impressions, scope, ad_events, people, opt_outs, sources, campaign_roster)
    )
