"""The models that rest on the pooled fit: merge, interaction, global+local, the trees, and the blend of the last two.

The pooled fit works out every active campaign's `against_pool` arrays, with one encoding of its examples for all these
models. A campaign's own artifact holds them only if its examples or words have changed since, as in a backfill. The
artifact of a linear model always has its table of weights. That of the trees has how often they split on each column.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from conv_assets.maths.blending import blend
from conv_assets.maths.folds import FINAL
from conv_assets.project import tables
from conv_assets.project.store import Facts, Folder
from conv_assets.project.store.upgrades import format_1
from conv_assets.roster import Campaign
from conv_assets.seeds.likeness import Likeness, trust_of
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.against_pool import OWN_WEIGHTS, Arrays, CampaignFitter
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.columns import MATCHES, PAIRS
from conv_assets.training.kind import FILE, ExampleScores, FitInputs, FittedKind, ModelKind
from conv_assets.training.pairing import Pairing
from conv_assets.training.pooled import Pooled, results_file
from conv_assets.training.registry import StoredModels, kind_of
from conv_assets.training.scoring import Model, TreeTerm
from conv_assets.training.tree_columns import TREE_NAMES
from conv_assets.training.weights import write_weights

_LIKENESS_FILE = "likeness.arrow"
_ALL_PARTS = ("shared", "metadata", "own")


class PooledModelFacts(Facts):
    """The facts of a campaign's model that rests on the pooled fit.

    Attributes:
        in_pooled_fit: Whether the pooled fit learned from this campaign.
        fitted_alone: Whether it was fitted afterwards against the stored pooled fit, as in a backfill.
        rows: The number of rows in its table. Earlier releases stored none.
    """

    in_pooled_fit: bool
    fitted_alone: bool = True
    rows: int | None = None


def _read_results(pooled: Pooled, key: str, folder: Folder, fitted_alone: bool, names: list[str]) -> Arrays:
    """Read the named `against_pool` arrays, from the model's own folder or else from the pooled fit."""
    if fitted_alone:
        return folder.read_arrays(FILE, names)
    return pooled.artifact.folder.read_arrays(results_file(key), names)


class PooledKind(FittedKind):
    """A kind of model whose shared part is learned by the pooled fit."""

    facts = PooledModelFacts

    def write(
        self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder
    ) -> PooledModelFacts:
        pooled = inputs.pooled
        sources = seed_set.artifact, inputs.scope.store.get("campaign_vectors")
        has_changed = any(pooled.artifact.built_from.get(source.name) != source.id for source in sources)
        if has_changed:
            fitter = CampaignFitter(pooled, campaign.id, inputs.view(campaign), seed_set)
            folder.write_arrays(FILE, fitter.results([self.name]))
        return PooledModelFacts(
            in_pooled_fit=pooled.position(campaign.id) is not None, fitted_alone=has_changed
        )

    def arrays(self, stored: StoredModels, names: list[str]) -> Arrays:
        """Return those of the named `against_pool` arrays that the campaign has."""
        artifact = stored.artifact(self.name)
        fitted_alone = PooledModelFacts.of(artifact).fitted_alone
        return _read_results(stored.pooled, stored.key, artifact.folder, fitted_alone, names)

    def scores(self, stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
        training, later, inner_auc = (f"{self.name} {array}" for array in ("scores", "later", "inner_auc"))
        arrays = self.arrays(stored, [training, later, inner_auc])
        are_log_odds = self.gives_log_odds(stored)
        return {
            self.name: ExampleScores(arrays[training], arrays[later], are_log_odds, arrays.get(inner_auc))
        }

    def gives_log_odds(self, stored: StoredModels) -> bool:
        """Return whether its scores are on the scale of log-odds."""
        return stored.pooled.settings.loss == "logistic"


class _LinearKind(PooledKind):
    """A pooled model whose weights are β + D z, and for global+local also the campaign's own."""

    parts: ClassVar[tuple[str, ...]] = ("shared", "metadata")

    def _array_names(self, fit: int) -> list[str]:
        return [*CampaignView.ARRAYS, OWN_WEIGHTS[fit]] if "own" in self.parts else CampaignView.ARRAYS

    def _weights(self, pooled: Pooled, arrays: Arrays, fit: int) -> tuple[CampaignView, np.ndarray]:
        """Return the campaign's view, and the weights with which the final or the early fit scores encoded users."""
        view = CampaignView.from_arrays(pooled.space.encoder, arrays)
        weights = pooled.fit(self.name, fit).part.weights(view.metadata) + arrays.get(OWN_WEIGHTS[fit], 0)
        return view, view.fold_in(weights)

    def _split(self, pooled: Pooled, view: CampaignView, weights: np.ndarray) -> Arrays:
        """Split the weights into parts. As in explanations, the match with the campaign's words is metadata."""
        part = pooled.fit(self.name, FINAL).part
        without_matches = part.shared.copy()
        without_matches[PAIRS][:MATCHES] = 0
        shared = view.fold_in(without_matches)
        borrowed = view.fold_in(part.weights(view.metadata))
        return {"shared": shared, "metadata": borrowed - shared, "own": weights - borrowed}

    def write(
        self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder
    ) -> PooledModelFacts:
        facts = super().write(inputs, campaign, seed_set, folder)
        arrays = _read_results(
            inputs.pooled, campaign.key, folder, facts.fitted_alone, self._array_names(FINAL)
        )
        view, weights = self._weights(inputs.pooled, arrays, FINAL)
        columns = {"weight": weights}
        if "own" in self.parts:
            columns |= self._split(inputs.pooled, view, weights)
        return facts.but(rows=write_weights(folder, inputs.encoder_column_names, columns))

    def model(self, stored: StoredModels) -> Model:
        if format_1.is_format_1(stored.pooled.artifact):
            return Model(format_1.read_final_weights(stored.artifact(self.name)))
        arrays = self.arrays(stored, self._array_names(stored.fit))
        view, weights = self._weights(stored.pooled, arrays, stored.fit)
        return Model(weights, pairing=view.pairing)


class Merge(_LinearKind):
    """The weights that all campaigns share: who converts at all."""

    title = "Merge"
    builds_on = "merge"


class Interaction(_LinearKind):
    """The shared weights plus those that follow from the campaign's creatives and landing pages."""

    title = "Interaction"
    builds_on = "interaction"


class GlobalLocal(_LinearKind):
    """The shared and metadata weights plus the campaign's own. Without converters, the first two."""

    title = "Global+local"
    builds_on = "global_local"
    parts = _ALL_PARTS


class BoostedTrees(PooledKind):
    """Gradient-boosted trees, shared by all campaigns, on users' habits and likeness to its converters."""

    title = "Trees"
    parts = _ALL_PARTS

    def write(
        self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder
    ) -> PooledModelFacts:
        # A published run keeps no seed set, so the converters to compare with are copied.
        folder.write_arrays(_LIKENESS_FILE, seed_set.likeness_now().to_arrays())
        nodes = inputs.pooled.trees[FINAL].nodes
        splits = np.bincount(nodes["column"][nodes["left"] > 0], minlength=len(TREE_NAMES))
        folder.write_table(tables.ROWS, pd.DataFrame({"label": TREE_NAMES, "splits": splits}))
        return super().write(inputs, campaign, seed_set, folder).but(rows=len(splits))

    def gives_log_odds(self, stored: StoredModels) -> bool:
        return True

    def model(self, stored: StoredModels) -> Model:
        likeness = Likeness.from_arrays(stored.artifact(self.name).folder.read_arrays(_LIKENESS_FILE))
        return Model(
            np.zeros(len(stored.pooled.space.encoder.groups), np.float32),
            pairing=Pairing.from_arrays(self.arrays(stored, Pairing.ARRAYS)),
            boosted=TreeTerm(stored.pooled.trees[stored.fit], likeness),
        )

    def is_trained(self, stored: StoredModels) -> bool:
        return bool(stored.pooled.trees[FINAL].nodes["left"].any())


class Blend(ModelKind):
    """A weighted mean of the log-odds of global+local and the trees, which count more as converters come in."""

    title = "Blend"
    builds_on = "global_local"
    parts = _ALL_PARTS
    sources = ("global_local", "trees")

    def scores(self, stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
        linear, trees = (kind_of(name).scores(stored, seed_set)[name] for name in self.sources)
        shares = np.array(stored.pooled.facts.tree_shares)
        share_by_fit = trust_of(seed_set.likeness())[:, None] * np.append(shares, shares[FINAL])
        later_share = trust_of(seed_set.later.likeness()) * shares[seed_set.later.split.folds]
        training = blend(linear.training, trees.training, share_by_fit)
        later = blend(linear.later, trees.later, later_share)
        return {self.name: ExampleScores(training, later, linear.are_log_odds)}

    def model(self, stored: StoredModels) -> Model:
        linear, trees = (kind_of(name).model(stored) for name in self.sources)
        assert trees.boosted
        share = stored.pooled.facts.tree_shares[FINAL] * trees.boosted.likeness.trust
        return replace(linear.times(1 - share), boosted=trees.times(share).boosted)
