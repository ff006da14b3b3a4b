"""The stage that builds `audience`."""

from collections.abc import Iterable
from typing import Annotated

from conv_assets.audiences import values
from conv_assets.audiences.build import Published, build_audiences
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.requests import AudienceInputs
from conv_assets.audiences.sides import Sides
from conv_assets.features.profiles import Profiles
from conv_assets.people import contacts
from conv_assets.people.directory import People
from conv_assets.project.inputs import Assets, Input, Log, PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, Roster
from conv_assets.stages.models import CampaignModels

ObjectiveInputs = Annotated[
    dict[str, Input], Assets([name for objective in OBJECTIVES.values() for name in objective.inputs])
]
"""What the objectives rank with beside the served model, such as `uplift_model`."""


@stage(
    group="results",
    settings=["audience", "traits", "seeds.repeat", "seeds.horizon_days"],
    facts=AudienceFacts,
    working=[contacts.NAME, values.NAME],
    published=True,
)
def audience(
    scope: StageScope,
    selected: list[Campaign],
    evaluation: PerCampaign,
    evidence: PerCampaign,
    models: CampaignModels,
    pooled_fit: Artifact,
    user_profiles: Profiles,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    users: Table,
    people: People,
    opt_outs: Table,
    campaign_roster: Roster,
    objective_inputs: ObjectiveInputs,
    published: Published = lambda *_: None,
    rolled_back: Iterable[Artifact] = (),
    last_week: Published | None = None,
) -> list[Artifact]:
    """One row per user to target, best first, without converters and opt-outs; and the files to upload.

    `published` gives the audiences that the new ones replace: `publishing.previous_audience` in a run. `last_week`
    gives those whose outcome is measured, if daily refreshes make them differ.
    Xandr is also told to remove the users of the `rolled_back` audiences, which may have been uploaded.

    Under `max_per_user` or a `budget`, the given campaigns share what the other campaigns' stored audiences leave.
    Each then depends on those audiences and on its rivals' models, so a change to one campaign builds all again.
    """
    inputs = AudienceInputs(
        campaign_roster, user_profiles, people, users, opt_outs, evaluation, Sides.read(scope)
    )
    return build_audiences(scope, inputs, evidence, selected, published, last_week or published, rolled_back)
