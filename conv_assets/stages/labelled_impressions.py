"""The stage that builds `labelled_impressions`."""

from functools import partial

from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.labels import LABEL_SETTINGS, LabelFacts, write_labelled_impressions
from conv_assets.roster import Roster


@stage(
    group="response",
    settings=[*(f"response.{key}" for key in sorted(LABEL_SETTINGS)), "seeds.post_click_days"],
    facts=LabelFacts,
    in_backfill=False,
    in_refresh=False,
)
def labelled_impressions(
    scope: StageScope, ad_events: Log, people: People, opt_outs: Table, campaign_roster: Roster
) -> Artifact:
    """One row per impression, with its click and the conversions that followed.

    `views.parquet`: the clicked impressions and a sample of the rest. `clicks.parquet`: the clicked ones
    with their conversions. `rows.parquet`: counts by campaign.
    """
    return scope.build(
        partial(write_labelled_impressions, scope, ad_events, people, opt_outs, campaign_roster)
    )
