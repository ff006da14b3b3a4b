"""The stage that builds `response_evaluation`."""

from functools import partial

from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.evaluation import ResponseFacts, write_response_evaluation
from conv_assets.roster import Roster


@stage(group="response", facts=ResponseFacts, in_backfill=False, published=True)
def response_evaluation(
    scope: StageScope,
    click_model: Artifact,
    conversion_model: Artifact,
    labelled_impressions: Artifact,
    campaign_roster: Roster,
) -> Artifact:
    """One row per model and campaign: auROC, auPRC, log loss and calibration, on later days than it learned from.

    The row with no campaign is for all of them together.
    """
    models = {"click": click_model, "conversion": conversion_model}
    return scope.build(partial(write_response_evaluation, models, labelled_impressions, campaign_roster))
