"""`reasons/KEY`: the part of a campaign's explanation that the report shows, in the artifact's `meta`."""

from functools import partial
from typing import Any

from conv_assets.explanation import explain_campaign
from conv_assets.project import StageScope, stage
from conv_assets.roster import Campaign
from conv_assets.store import Artifact, Folder
from conv_assets.training.campaign_models import MODEL_ASSETS, each_campaign
from conv_assets.training.pooled import Pooled

_FEATURES, _LENDERS = 4, 3


def _reasons(scope: StageScope, pooled: Pooled, campaign: Campaign) -> Artifact:
    def write(_: Folder) -> dict[str, Any]:
        explanation = explain_campaign(scope, pooled, campaign, _FEATURES)
        return {
            "parts": {
                part: features[["label", "weight"]].to_dict("records")
                for part, features in explanation.parts.items()
                if len(features)
            },
            "borrowed": explanation.borrowed[["name", "words"]][:_LENDERS].to_dict("records"),
        }

    return scope.build(write, campaign)


@stage(
    "reasons",
    group="results",
    inputs=[
        "evaluation",
        *MODEL_ASSETS,
        "pooled_fit",
        "user_profiles",
        "campaign_vectors",
        "campaign_roster",
    ],
    settings=["audience"],
    per_campaign=True,
    kept=True,
)
def build_reasons(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """Why these people: what the report says of the campaign's audience."""
    return each_campaign(scope, "Explanations", partial(_reasons, scope, Pooled.open(scope)), campaigns)
