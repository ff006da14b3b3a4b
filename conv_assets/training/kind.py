"""What the pipeline needs of a kind of model. A plug-in needs only the simpler `learner.Learner`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.features.goal_features import read_goal_features
from conv_assets.features.profiles import Profiles
from conv_assets.features.weighting import Weighting
from conv_assets.project import Scope, tables
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.store import Facts, Folder
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels
from conv_assets.training.scoring import Model
from conv_assets.training.weights import encoder_column_names, feature_names

FILE = "model.arrow"


@dataclass(frozen=True)
class ExampleScores:
    """One model's scores of one campaign's examples.

    Attributes:
        training: The training examples' scores by every fit, (examples, fits). Those of a fit that was not made
            are NaN: see `Split.fits`.
        later: The later examples' scores by the early fit, (later examples,).
        are_log_odds: Whether the scores are on the scale of log-odds, or only rank.
        inner_auc: For each fit, the AUC that its tuning saw. A model without it is served only if `models.serve`
            names it.
    """

    training: np.ndarray
    later: np.ndarray
    are_log_odds: bool
    inner_auc: np.ndarray | None = None


@dataclass(frozen=True)
class FitInputs:
    """What all campaigns of a model's stage are fitted from. Each part is read once, when a model first asks for it.

    Asking for a part that rests on an asset or a setting which the model has not declared raises `Undeclared`.
    """

    scope: Scope
    profiles: Profiles
    _pooled: Pooled | None

    @staticmethod
    def open(scope: Scope, kind: "FittedKind") -> "FitInputs":
        """Open the inputs of this kind of model. Raises `InputError` if they are missing or do not match."""
        pooled = Pooled.open(scope) if "pooled_fit" in kind.inputs else None
        return FitInputs(scope, Profiles.open(scope), pooled)

    @property
    def pooled(self) -> Pooled:
        """The stored pooled fit."""
        return self._pooled or Pooled.open(self.scope)

    @lazy
    def weighting(self) -> Weighting:
        """The map from profiles to sparse values, for a model that does not use the pooled fit's encoder."""
        return Weighting.of(self.profiles.features, self.scope.settings.models)

    @lazy
    def feature_names(self) -> pa.Table:
        """The names of the columns that `weighting` gives."""
        return feature_names(self.profiles.features)

    @lazy
    def encoder_column_names(self) -> pa.Table:
        """The names of the columns that the pooled fit's encoder gives."""
        return encoder_column_names(self.pooled.space.encoder, self.pooled.space.features)

    @lazy
    def _words(self) -> pd.DataFrame:
        return tables.read_small_table(self.scope, "campaign_vectors")

    @lazy
    def _goal_features(self) -> pd.DataFrame:
        return read_goal_features(self.scope.store.get("campaign_vectors").folder)

    def view(self, campaign: Campaign) -> CampaignView:
        """Return the pooled models' view of the campaign, from its current words and goal."""
        words = self._words[self._words["campaign_id"] == campaign.id]
        return self.pooled.space.view(campaign.id, words, self._goal_features)


@dataclass(frozen=True)
class ModelKind(ABC):
    """A kind of model. The first paragraph of a subclass's docstring describes its asset.

    Attributes:
        name: Its name in the registry, in `models.serve` and in `evaluation.csv`.
        title: What the report calls it.
        parts: Those of "shared", "metadata" and "own" that it has.
        builds_on: The pooled linear model whose shared and metadata weights it holds, if any.
    """

    name: str
    title: ClassVar[str]
    parts: ClassVar[tuple[str, ...]] = ("own",)
    builds_on: ClassVar[str | None] = None

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the models whose artifacts it reads."""
        return (self.name,)

    @abstractmethod
    def scores(self, stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
        """Return its scores under its name, and then those of any variants that `evaluation.csv` should list."""

    @abstractmethod
    def model(self, stored: StoredModels) -> Model:
        """Return the fit that `stored.fit` names. Its scores rank users, but need not be log-odds."""

    def is_trained(self, stored: StoredModels) -> bool:
        """Return whether it had anything to learn from. If not, global+local serves the campaign in its place."""
        return True


class FittedKind(ModelKind):
    """A kind of model with an asset of its own, `NAME_model`.

    Attributes:
        inputs: The assets that its stage reads.
        settings: The settings that its stage reads.
        facts: The record that `write` returns.
    """

    inputs: ClassVar[tuple[str, ...]] = ("pooled_fit", "seed_set", "campaign_vectors", "user_profiles")
    settings: ClassVar[tuple[str, ...]] = ()
    facts: ClassVar[type[Facts]]

    @abstractmethod
    def write(self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder) -> Facts:
        """Make each of `Split.fits` on the examples of its `Split.training`, and store what the other methods read."""
