"""The models that rest on the pooled fit: merge, interaction, global+local, the trees, and the blend of the last two.

The pooled fit works out every active campaign's `against_pool` results, with one encoding of its examples for all
these models. A campaign's own artifact holds them only if its examples or words have changed since, as in a backfill.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from conv_assets.maths.blending import blend
from conv_assets.maths.folds import FINAL
from conv_assets.project.store import Facts, Folder
from conv_assets.seeds.likeness import Likeness, trust_of
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training import format_1
from conv_assets.training.against_pool import AgainstPool, Arrays
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.kind import FILE, Fitted, Kind, Scores, Task
from conv_assets.training.pairing import Pairing
from conv_assets.training.pooled import results_file
from conv_assets.training.registry import Stored, kind_of
from conv_assets.training.scoring import Boosted, Model

_LIKENESS_FILE = "likeness.arrow"
_ALL_PARTS = ("shared", "metadata", "own")


class PooledModelFacts(Facts):
    in_pooled_fit: bool
    """Whether the pooled fit learned from this campaign."""
    fitted_alone: bool = True
    """Whether it was fitted afterwards against the stored pooled fit, as in a backfill."""


class OnPool(Fitted):
    facts = PooledModelFacts

    def write(self, task: Task, folder: Folder) -> PooledModelFacts:
        pooled, sources = task.pooled, (task.seed_set.artifact, task.scope.store.get("campaign_vectors"))
        if alone := any(pooled.artifact.built_from.get(each.name) != each.id for each in sources):
            fits = AgainstPool(pooled, task.campaign.id, task.view(), task.seed_set)
            folder.write_arrays(FILE, fits.results([self.name]))
        return PooledModelFacts(
            in_pooled_fit=pooled.position(task.campaign.id) is not None, fitted_alone=alone
        )

    def arrays(self, stored: Stored, names: list[str]) -> Arrays:
        artifact = stored.artifact(self.name)
        if PooledModelFacts.of(artifact).fitted_alone:
            return artifact.folder.read_arrays(FILE, names)
        return stored.pooled.artifact.folder.read_arrays(results_file(stored.key), names)

    def scores(self, stored: Stored, seed_set: SeedSet) -> dict[str, Scores]:
        names = [f"{self.name} {each}" for each in ("scores", "later", "inner_auc")]
        arrays = self.arrays(stored, names)
        return {
            self.name: Scores(
                arrays[names[0]], arrays[names[1]], self.gives_log_odds(stored), arrays.get(names[2])
            )
        }

    def gives_log_odds(self, stored: Stored) -> bool:
        return stored.pooled.settings.loss == "logistic"


class _Linear(OnPool):
    parts: ClassVar[tuple[str, ...]] = ("shared", "metadata")

    def model(self, stored: Stored) -> Model:
        if not stored.pooled.is_current_format:
            return Model(format_1.weights(self.arrays(stored, ["weights"])["weights"]))
        arrays = self.arrays(stored, [*CampaignView.ARRAYS, *["own"] * ("own" in self.parts)])
        view = CampaignView.from_arrays(stored.pooled.space.encoder, arrays)
        weights = stored.pooled.fit(self.name, FINAL).part.weights(view.metadata) + arrays.get("own", 0)
        return Model(view.fold_in(weights), pairing=view.pairing)


class Merge(_Linear):
    """The weights that all campaigns share: who converts at all."""

    title, builds_on = "Merge", "merge"


class Interaction(_Linear):
    """The shared weights plus those that follow from the campaign's creatives and landing pages."""

    title, builds_on = "Interaction", "interaction"


class GlobalLocal(_Linear):
    """The shared and metadata weights plus the campaign's own. Without converters, the first two."""

    title, builds_on, parts = "Global+local", "global_local", _ALL_PARTS


class BoostedTrees(OnPool):
    """Gradient-boosted trees, shared by all campaigns, on users' habits and likeness to its converters."""

    title, parts = "Trees", _ALL_PARTS

    def write(self, task: Task, folder: Folder) -> PooledModelFacts:
        """A published run keeps no seed set, so the converters to compare with are copied."""
        folder.write_arrays(_LIKENESS_FILE, task.seed_set.likeness_now().to_arrays())
        return super().write(task, folder)

    def gives_log_odds(self, stored: Stored) -> bool:
        return True

    def model(self, stored: Stored) -> Model:
        likeness = Likeness.from_arrays(stored.artifact(self.name).folder.read_arrays(_LIKENESS_FILE))
        return Model(
            np.zeros(len(stored.pooled.space.encoder.groups), np.float32),
            pairing=Pairing.from_arrays(self.arrays(stored, Pairing.ARRAYS)),
            boosted=Boosted(stored.pooled.trees[FINAL], likeness),
        )

    def is_trained(self, stored: Stored) -> bool:
        return bool(stored.pooled.trees[FINAL].nodes["left"].any())


class Blend(Kind):
    """A weighted mean of the log-odds of global+local and the trees, which count more as converters come in."""

    title, builds_on, parts = "Blend", "global_local", _ALL_PARTS
    sources = ("global_local", "trees")

    def scores(self, stored: Stored, seed_set: SeedSet) -> dict[str, Scores]:
        linear, trees = (kind_of(name).scores(stored, seed_set)[name] for name in self.sources)
        shares = np.array(stored.pooled.facts.tree_shares)
        by_fit = trust_of(seed_set.likeness())[:, None] * np.append(shares, shares[FINAL])
        by_fold = trust_of(seed_set.later.likeness()) * shares[seed_set.later.split.folds]
        blended = blend(linear.training, trees.training, by_fit), blend(linear.later, trees.later, by_fold)
        return {self.name: Scores(*blended, linear.are_log_odds)}

    def model(self, stored: Stored) -> Model:
        linear, trees = (kind_of(name).model(stored) for name in self.sources)
        assert trees.boosted
        share = stored.pooled.facts.tree_shares[FINAL] * trees.boosted.likeness.trust
        return replace(linear.times(1 - share), boosted=trees.times(share).boosted)
