"""What the pipeline needs of a kind of model. Most new ones need only the simpler `learner.Learner`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from conv_assets.features.profiles import Profiles
from conv_assets.features.weighting import Weighting
from conv_assets.project import Scope, tables
from conv_assets.project.store import Facts, Folder
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import Stored
from conv_assets.training.scoring import Model

FILE = "model.arrow"


@dataclass(frozen=True)
class Scores:
    """One model's, of one campaign's examples."""

    training: np.ndarray
    """(training examples, fits)"""
    later: np.ndarray
    """Of the later examples, by the early fit."""
    are_log_odds: bool
    inner_auc: np.ndarray | None = None
    """For each fit, the AUC that its tuning saw. Without it, a model is served only if `models.serve` names it."""


@dataclass(frozen=True)
class Shared:
    """What a stage reads once for all its campaigns. Each is None unless the stage has declared what it takes."""

    profiles: Profiles
    weighting: Weighting | None
    pooled: Pooled | None
    words: pd.DataFrame | None

    @staticmethod
    def read(scope: Scope, kind: "Fitted") -> "Shared":
        profiles = Profiles.open(scope)
        if "pooled_fit" not in kind.inputs:
            return Shared(profiles, Weighting.of(profiles.features, scope.settings.models), None, None)
        return Shared(profiles, None, Pooled.open(scope), tables.read_small(scope, "campaign_vectors"))


@dataclass(frozen=True)
class Task:
    """One campaign, to be fitted."""

    scope: Scope
    shared: Shared
    campaign: Campaign
    seed_set: SeedSet

    @property
    def pooled(self) -> Pooled:
        assert self.shared.pooled, "pooled_fit is not among the model's inputs"
        return self.shared.pooled

    def view(self) -> CampaignView:
        words = self.shared.words
        assert words is not None
        return self.pooled.space.view(self.campaign.id, words[words["campaign_id"] == self.campaign.id])


@dataclass(frozen=True)
class Kind(ABC):
    """A kind of model. The first paragraph of a subclass's docstring describes its asset."""

    name: str
    title: ClassVar[str]
    """What the report calls it."""
    parts: ClassVar[tuple[str, ...]] = ("own",)
    """Those of "shared", "metadata" and "own" that it has."""
    builds_on: ClassVar[str | None] = None
    """The pooled linear model whose shared and metadata weights it holds."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The models whose artifacts it reads."""
        return (self.name,)

    @abstractmethod
    def scores(self, stored: Stored, seed_set: SeedSet) -> dict[str, Scores]:
        """Under its name, and then under those of any variants that `evaluation.csv` should list."""

    @abstractmethod
    def model(self, stored: Stored) -> Model:
        """The final fit. Its scores rank, but need not be log-odds."""

    def is_trained(self, stored: Stored) -> bool:
        """If not, the campaign is served by global+local in its place."""
        return True


class Fitted(Kind):
    """A kind with a stage of its own, `NAME_model`. The class's fields are those of `project.stage`."""

    inputs: ClassVar[tuple[str, ...]] = ("pooled_fit", "seed_set", "campaign_vectors", "user_profiles")
    settings: ClassVar[tuple[str, ...]] = ()
    facts: ClassVar[type[Facts]]

    @abstractmethod
    def write(self, task: Task, folder: Folder) -> Facts:
        """Make each of `folds.FITS` on the examples of its `Split.training`, and store what the other methods read."""
