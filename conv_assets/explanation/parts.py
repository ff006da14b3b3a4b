"""A campaign's served model, split by where its weights were learned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.maths.folds import FINAL
from conv_assets.project import Scope
from conv_assets.roster import Campaign
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.encoder import MATCHES, PAIR_NAMES, PAIRS, Users
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import BLEND, Model
from conv_assets.training.tree_columns import TREE_NAMES

PARTS = {
    "shared": "what makes a converter on any campaign",
    "metadata": "what follows from the campaign's creatives and landing pages",
    "own": "what the campaign's own conversions add",
}

_TREE_PARTS = np.select(
    [
        np.isin(TREE_NAMES, PAIR_NAMES[:MATCHES]),
        np.isin(TREE_NAMES, [*PAIR_NAMES[MATCHES:], *LIKENESS[:OF_CONVERTERS]]),
    ],
    ["metadata", "own"],
    "shared",
)
"""The part to which each of the trees' columns is put down."""


@dataclass(frozen=True)
class SplitModel:
    name: str
    model: Model
    parts: dict[str, np.ndarray]
    """The parts it has, as calibrated weights over all the encoder's columns. They add up to its linear part."""
    missing: dict[str, str]
    """Why it lacks each other part."""
    words: pd.DataFrame
    view: CampaignView

    def column_effects(self, users: Users) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The (users, `TREE_NAMES`) columns, and what each adds to the log-odds in each of `PARTS`.

        That is through the trees, and through those weights on pair columns that belong to no feature.
        """
        model, columns = self.model, np.zeros((len(users), len(TREE_NAMES)), np.float32)
        effects = {part: np.zeros(columns.shape) for part in PARTS}
        if model.pairing:
            columns[:, : len(PAIR_NAMES)] = pairs = model.pairing.columns(users)
            for part, weights in self.parts.items():
                effects[part][:, : len(PAIR_NAMES)] = pairs * weights[PAIRS]
            if model.boosted:
                columns = model.boosted.columns(users, pairs)
                added = model.boosted.weight * model.boosted.trees.contributions(columns)
                effects = {part: each + added * (part == _TREE_PARTS) for part, each in effects.items()}
        return columns, effects


def _words(scope: Scope, pooled: Pooled, campaign: Campaign) -> pd.DataFrame:
    vectors = scope.store.get("campaign_vectors")
    if pooled.artifact.built_from[vectors.name] == vectors.id:
        return pooled.space.words_of(campaign.id)
    words = tables.read_small(scope, vectors.name)
    return words[words["campaign_id"] == campaign.id]


def split_model(scope: Scope, pooled: Pooled, campaign: Campaign) -> SplitModel:
    """A profile's match with the campaign's words counts as metadata, though its weight is shared."""
    facts = EvaluationFacts.of(scope.store.get(f"evaluation/{campaign.key}"))
    name, words = facts.served, _words(scope, pooled, campaign)
    model, view = Model.calibrated(scope, pooled, campaign.key), pooled.space.view(campaign.id, words)
    weights = np.pad(model.weights, (len(pooled.space.encoder.groups) - len(model.weights), 0))
    lacks = f"The served model, {name}, has no such part."
    if name == "local":
        return SplitModel(name, model, {"own": weights}, {"shared": lacks, "metadata": lacks}, words, view)

    if name == "trees":
        return SplitModel(name, model, dict.fromkeys(PARTS, weights), {}, words, view)

    linear, slope = "global_local" if name == BLEND else name, facts.calibration[name][0]
    part, slope = (
        pooled.fit(linear, FINAL).part,
        np.float32(slope - (model.boosted.weight if model.boosted else 0)),
    )
    unmatched = part.shared.copy()
    unmatched[PAIRS][:MATCHES] = 0
    shared, borrowed = (view.fold_in(each) * slope for each in (unmatched, part.weights(view.metadata)))
    parts, missing = {"shared": shared, "metadata": borrowed - shared, "own": weights - borrowed}, {}
    if linear != "global_local":
        missing["own"] = lacks
    elif np.abs(parts["own"]).max() <= 1e-6 * np.abs(weights).max() and not model.boosted:
        missing["own"] = "The campaign has no conversions of its own to learn from yet."
    if not parts["metadata"].any() and (words.empty or not model.boosted):
        cause = "has no creative or landing page text" if words.empty else "has text, but it moves no weight"
        missing["metadata"] = f"The campaign {cause}."
    return SplitModel(name, model, {k: v for k, v in parts.items() if k not in missing}, missing, words, view)
