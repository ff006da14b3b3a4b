"""Splits a campaign's served model into parts by where its weights were learned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.maths.folds import FINAL
from conv_assets.project import Scope, tables
from conv_assets.report.explanation.surrogate import nearest_linear
from conv_assets.roster import Campaign
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.columns import GOAL_NAMES, MATCHES, PAIR_NAMES, PAIRS
from conv_assets.training.encoder import Users
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import kind_of
from conv_assets.training.scoring import Model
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
_PAIR_PLACES = np.flatnonzero(np.isin(TREE_NAMES, [*PAIR_NAMES, *GOAL_NAMES]))
"""Where `Pairing.columns` lie among the trees' columns."""


@dataclass(frozen=True)
class SplitModel:
    """A campaign's served model, with its weights split into `PARTS`."""

    name: str
    model: Model
    parts: dict[str, np.ndarray]
    """The parts it has, as calibrated weights over all the encoder's columns. They add up to its linear part."""
    missing: dict[str, str]
    """Why it lacks each other part."""
    words: pd.DataFrame
    view: CampaignView

    def column_effects(self, users: Users) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the users' `TREE_NAMES` columns, and by part what each value adds to the log-odds.

        All arrays are users × `TREE_NAMES`. The effects come through the trees, and through those weights on pair
        columns that belong to no feature.
        """
        model = self.model
        columns = np.zeros((len(users), len(TREE_NAMES)), np.float32)
        effects = {part: np.zeros(columns.shape) for part in PARTS}
        if model.pairing:
            columns[:, _PAIR_PLACES] = pairs = model.pairing.columns(users)
            for part, weights in self.parts.items():
                effects[part][:, _PAIR_PLACES] = pairs * users.encoder.pair_weights(weights)
            if model.boosted:
                columns = model.boosted.columns(users, pairs)
                added = model.boosted.weight * model.boosted.trees.contributions(columns)
                for part in PARTS:
                    effects[part] += np.where(part == _TREE_PARTS, added, 0)
        return columns, effects


def words_of(scope: Scope, pooled: Pooled, campaign: Campaign) -> pd.DataFrame:
    """Return the campaign's rows of `campaign_vectors`, from the pooled fit if that was built on the current ones."""
    vectors = scope.store.get("campaign_vectors")
    if pooled.artifact.built_from[vectors.name] == vectors.id:
        return pooled.space.words_of(campaign.id)
    words = tables.read_small_table(scope, vectors.name)
    return words[words["campaign_id"] == campaign.id]


def split_model(scope: Scope, pooled: Pooled, campaign: Campaign) -> SplitModel:
    """Split the campaign's served model into its parts.

    A profile's match with the campaign's words counts as metadata, though its weight is shared.
    """
    facts = EvaluationFacts.of(scope.store.get(f"evaluation/{campaign.key}"))
    name, words = facts.served, words_of(scope, pooled, campaign)
    model, view = Model.calibrated(scope, pooled, campaign.key), pooled.space.view(campaign.id, words)
    weights = np.pad(model.weights, (len(pooled.space.encoder.groups) - len(model.weights), 0))
    kind = kind_of(name)
    lacks = f"The served model, {name}, has no such part."
    missing = {part: lacks for part in PARTS if part not in kind.parts}
    if model.learned:
        weights = nearest_linear(model, pooled.space.reference)
        missing = dict.fromkeys(
            missing, f"The served model, {name}, is shown by the linear model nearest to it."
        )
    if kind.builds_on is None:
        return SplitModel(name, model, dict.fromkeys(kind.parts, weights), missing, words, view)

    part = pooled.fit(kind.builds_on, FINAL).part
    slope = np.float32(facts.calibration[name][0] - (model.boosted.weight if model.boosted else 0))
    unmatched = part.shared.copy()
    unmatched[PAIRS][:MATCHES] = 0
    shared = view.fold_in(unmatched) * slope
    borrowed = view.fold_in(part.weights(view.metadata)) * slope
    parts = {"shared": shared, "metadata": borrowed - shared, "own": weights - borrowed}
    if (
        "own" in kind.parts
        and np.abs(parts["own"]).max() <= 1e-6 * np.abs(weights).max()
        and not model.boosted
    ):
        missing["own"] = "The campaign has no conversions of its own to learn from yet."
    if not parts["metadata"].any() and (words.empty or not model.boosted):
        cause = "has no creative or landing page text" if words.empty else "has text, but it moves no weight"
        missing["metadata"] = f"The campaign {cause}."
    present = {part_name: values for part_name, values in parts.items() if part_name not in missing}
    return SplitModel(name, model, present, missing, words, view)
