"""Reads the stored pooled fit: all that campaigns share, so that any one of them can be fitted against it later.

`pooled_fit.py` writes it. Its files are:

- `encoder.arrow`, `reference.arrow`, `features.parquet`, `words.parquet`, `goal_features.parquet` and
  `drift.parquet`: the `CampaignSpace`.
- `MODEL/FIT.arrow`: the global part and the prior scales of each linear model in each of `folds.FITS`. The
  weights are zero in a fit that is not among `PooledFacts.fits`.
- `left_out/GROUP-FIT.arrow`: global parts that were learned without one group of campaigns, to test a cold start.
  They are made only under `models.all_tests`.
- `trees.arrow`: the trees of each fit.
- `campaigns/KEY.arrow`: each active campaign's `against_pool` arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from conv_assets.features.goal_features import read_goal_features
from conv_assets.features.profiles import is_refreshed_for
from conv_assets.maths.family import Scales
from conv_assets.maths.folds import FITS
from conv_assets.maths.pooled import PooledFit
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope
from conv_assets.project.settings.models import ModelSettings
from conv_assets.project.store import Artifact, Facts
from conv_assets.project.store.facts import HIDDEN, Day
from conv_assets.project.store.lineage import require_built_from
from conv_assets.seeds.packing import unpack_profiles
from conv_assets.training.campaigns import CampaignSpace
from conv_assets.training.encoder import Encoder

NAME = "pooled_fit"


class PooledFacts(Facts):
    """The facts of the pooled fit.

    Attributes:
        format_version: The layout of its files. It tells an old fit, which is converted as it is read.
        as_of: The as-of day of the run that made it.
        campaigns: The ids of the campaigns that it learned from.
        converters: For each of `campaigns`, the number of converters in its seed set.
        left_out_groups: For each of `campaigns`, the group with which it is left out to test a cold start.
        fits: Those of `folds.FITS` that were made.
        rows: The number of examples in those campaigns' seed sets.
        features: The number of the profiles' features.
        tree_shares: The trees' share in the blend. See `blending.tree_shares`.
        settings: Those that it was fitted with. `serve` is not among them, and has its default.
    """

    format_version: Annotated[int, HIDDEN] = 1
    as_of: Day | None = None
    campaigns: list[str]
    converters: Annotated[Sequence[int], HIDDEN] = ()
    left_out_groups: Annotated[Sequence[int], HIDDEN] = ()
    fits: Annotated[Sequence[int], HIDDEN] = tuple(FITS)
    rows: int
    features: int
    tree_shares: Annotated[Sequence[float], HIDDEN] = ()
    settings: ModelSettings


def results_file(key: str) -> str:
    """Return the name of the file in which the fit keeps the `against_pool` arrays of the campaign with this key."""
    return f"campaigns/{key}.arrow"


def global_model(settings: ModelSettings) -> str:
    """Return the name of the model whose global part the global+local model builds on."""
    return "global_local" if settings.fit == "joint" else "interaction"


@dataclass(frozen=True)
class Pooled:
    """A stored pooled fit, whose files are read on demand. It has its own copy of the features and campaign words."""

    artifact: Artifact
    _files: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def open(scope: Scope) -> "Pooled":
        """Open the stored fit. Raises `InputError` if it was built on other features than the stored ones."""
        artifact, profiles = scope.store.get(NAME), scope.store.get("user_profiles")
        if not is_refreshed_for(profiles, artifact):
            require_built_from(artifact, profiles)
        return Pooled(artifact)

    @cached_property
    def facts(self) -> PooledFacts:
        """Its facts."""
        return PooledFacts.of(self.artifact)

    @property
    def settings(self) -> ModelSettings:
        """The settings that it was fitted with, which may differ from today's."""
        return self.facts.settings

    @cached_property
    def space(self) -> CampaignSpace:
        """How it encodes users and campaigns."""
        folder = self.artifact.folder
        arrays = self._arrays("encoder")
        features = folder.read_frame("features.parquet")
        encoder = Encoder.from_arrays(arrays, features)
        return CampaignSpace(
            encoder=encoder,
            features=features,
            reference=encoder.encode(unpack_profiles(self._arrays("reference"))),
            settings=self.settings,
            words=folder.read_frame("words.parquet"),
            goal_features=read_goal_features(folder),
            basis=arrays["basis"],
            drift=folder.read_frame("drift.parquet").set_index("day"),
        )

    @property
    def trees(self) -> list[Trees]:
        """The trees of each of `FITS`."""
        return [Trees(self._arrays("trees")[str(fit)]) for fit in FITS]

    def position(self, campaign_id: str) -> int | None:
        """Return the campaign's index among those that the fit learned from, or None if it was not one of them."""
        return self._positions.get(campaign_id)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {campaign_id: position for position, campaign_id in enumerate(self.facts.campaigns)}

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        if name not in self._files:
            self._files[name] = self.artifact.folder.read_arrays(f"{name}.arrow")
        return self._files[name]

    def _part(self, name: str) -> GlobalPart:
        arrays = self._arrays(name)
        return GlobalPart(arrays["shared"], arrays["interaction"], arrays["filtered"])

    def fit(self, model: str, fit: int) -> PooledFit:
        """Return the global part and the prior scales of the named linear model in one of `FITS`."""
        stored_as = global_model(self.settings) if model == "global_local" else model
        name = f"{stored_as}/{fit}"
        arrays = self._arrays(name)
        scales = Scales(arrays["by_group"], arrays["by_campaign"])
        return PooledFit(self._part(name), scales, arrays["inner_auc"])

    def left_out(self, campaign_id: str, fits: list[int]) -> list[GlobalPart]:
        """Return the global parts that these fits learn without the campaign.

        There are none if they were not asked for, or if the campaign was tested in the other way at the time.
        """
        if not self.settings.all_tests:
            return []
        position = self.position(campaign_id)
        if position is None:
            return [self.fit("global_local", fit).part for fit in fits]
        names = [f"left_out/{self.facts.left_out_groups[position]}-{fit}" for fit in fits]
        return [self._part(name) for name in names if self.artifact.folder.exists(f"{name}.arrow")]
