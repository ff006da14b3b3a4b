"""`reasons/KEY`: the part of a campaign's explanation that the report shows, in the artifact's `meta`.

It is kept with the evaluation, so it can still be shown once the pooled fit has moved on.
"""

from functools import partial
from typing import Any

from conv_assets.audiences.stage import audience_settings
from conv_assets.explanation import explain_campaign
from conv_assets.folder import Folder
from conv_assets.progress import tracked
from conv_assets.project import Project
from conv_assets.roster import Campaign
from conv_assets.store import Artifact
from conv_assets.training.pooled import Pooled

_FEATURES, _LENDERS = 4, 3


def _reasons(
    project: Project, pooled: Pooled | None, campaign: Campaign, evaluation: Artifact
) -> Artifact | None:
    def write(pooled: Pooled, _: Folder) -> dict[str, Any]:
        explanation = explain_campaign(project, pooled, campaign, _FEATURES)
        return {
            "parts": {
                part: features[["label", "weight"]].to_dict("records")
                for part, features in explanation.parts.items()
                if len(features)
            },
            "borrowed": explanation.borrowed[["name", "words"]][:_LENDERS].to_dict("records"),
        }

    name, min_users = f"reasons/{campaign.key}", audience_settings(project, campaign).explain_min_users
    params = [min_users, _FEATURES, _LENDERS]
    stored = project.store.matching(name, inputs=[evaluation], params=params)
    if stored or pooled is None or not _in_force(project, evaluation):
        return stored
    return project.store.build(name, partial(write, pooled), inputs=[evaluation], params=params)


def _in_force(project: Project, artifact: Artifact) -> bool:
    """Whether the models that it was built from are still the stored ones."""
    sources = {name: id_ for name, id_ in artifact.built_from.items() if not name.startswith("seed_set/")}
    return all(project.store.get(name).id == id_ for name, id_ in sources.items())


def build_reasons(
    project: Project, campaigns: list[Campaign], evaluations: list[Artifact]
) -> list[Artifact | None]:
    """None for a campaign whose model can no longer be read."""
    if not campaigns:
        return []
    readable = (
        project.store.get("pooled_fit").built_from["user_profiles"] == project.store.get("user_profiles").id
    )
    pooled = Pooled.open(project) if readable else None
    built = project.engine.map(partial(_reasons, project, pooled), campaigns, evaluations)
    return list(tracked(built, len(campaigns), "Explanations"))
