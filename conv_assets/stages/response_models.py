"""The stages that build `click_model` and `conversion_model`."""

from functools import partial

from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.training import ResponseModelFacts, write_click_model, write_conversion_model
from conv_assets.roster import Roster
from conv_assets.seeds.delays import Delays

_SETTINGS = ["response.hash_bits", "response.max_conjunctions", "seeds.share_data"]


@stage(group="response", settings=_SETTINGS, facts=ResponseModelFacts, in_backfill=False, kept=True)
def click_model(scope: StageScope, labelled_impressions: Artifact, campaign_roster: Roster) -> Artifact:
    """The probability of a click on an impression, updated from each new day.

    `rows.parquet` ranks the candidate features. The facts describe the model of the first group.
    """
    return scope.build(partial(write_click_model, scope, labelled_impressions, campaign_roster))


@stage(group="response", settings=_SETTINGS, facts=ResponseModelFacts, in_backfill=False, kept=True)
def conversion_model(
    scope: StageScope, labelled_impressions: Artifact, conversion_delays: Delays, campaign_roster: Roster
) -> Artifact:
    """The probability that a click leads to at least one conversion, allowing for those still to come."""
    return scope.build(
        partial(write_conversion_model, scope, labelled_impressions, conversion_delays, campaign_roster)
    )
