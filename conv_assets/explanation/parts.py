"""A campaign's served model, split by where its weights were learned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.models.folds import FINAL
from conv_assets.project import Project
from conv_assets.roster import Campaign
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.encoder import PAIR_COLUMNS
from conv_assets.training.pooled_fit import Pooled
from conv_assets.training.scoring import LinearModel

PARTS = {
    "shared": "what makes a converter on any campaign",
    "metadata": "what follows from the campaign's creatives and landing pages",
    "own": "what the campaign's own conversions add",
}


@dataclass(frozen=True)
class SplitModel:
    name: str
    model: LinearModel
    parts: dict[str, np.ndarray]
    """The parts it has, as calibrated weights over all the encoder's columns. They add up to the model."""
    missing: dict[str, str]
    """Why it lacks each other part."""
    words: pd.DataFrame
    view: CampaignView


def _words(project: Project, pooled: Pooled, campaign: Campaign) -> pd.DataFrame:
    vectors = project.store.get("campaign_vectors")
    if pooled.artifact.built_from[vectors.name] == vectors.id:
        return pooled.space.words_of(campaign.id)
    words = tables.read_small(project, vectors.name)
    return words[words["campaign_id"] == campaign.id]


def split_model(project: Project, pooled: Pooled, campaign: Campaign) -> SplitModel:
    """A profile's match with the campaign's words counts as metadata, though its weight is shared."""
    meta = project.store.get(f"evaluation/{campaign.key}").meta
    name, words = meta["served"], _words(project, pooled, campaign)
    model, view = LinearModel.calibrated(project, pooled, campaign.key), pooled.space.view(campaign.id, words)
    weights = np.pad(model.weights, (len(pooled.space.encoder.groups) - len(model.weights), 0))
    lacks = f"The served model, {name}, has no such part."
    if name == "local":
        return SplitModel(name, model, {"own": weights}, {"shared": lacks, "metadata": lacks}, words, view)

    part, slope = pooled.fit(name, FINAL).part, np.float32(meta["calibration"][name][0])
    shared = part.shared * slope
    shared[:PAIR_COLUMNS] = shared[view.own_history] = 0
    borrowed = view.fold_in(part.weights(view.metadata)) * slope
    parts, missing = {"shared": shared, "metadata": borrowed - shared, "own": weights - borrowed}, {}
    if name != "global_local":
        missing["own"] = lacks
    elif np.abs(parts["own"]).max() <= 1e-6 * np.abs(weights).max():
        missing["own"] = "The campaign has no conversions of its own to learn from yet."
    if not parts["metadata"].any():
        cause = "has no creative or landing page text" if words.empty else "has text, but it moves no weight"
        missing["metadata"] = f"The campaign {cause}."
    return SplitModel(name, model, {k: v for k, v in parts.items() if k not in missing}, missing, words, view)
