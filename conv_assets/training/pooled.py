"""The stored pooled fit: all that campaigns share, so that any one of them can be fitted against it later."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np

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
from conv_assets.training import format_1
from conv_assets.training.campaigns import CampaignSpace
from conv_assets.training.encoder import Encoder

NAME = "pooled_fit"


class PooledFacts(Facts):
    format_version: Annotated[int, HIDDEN] = 1
    as_of: Day | None = None
    campaigns: list[str]
    """The ids of those that it learned from."""
    converters: Annotated[Sequence[int], HIDDEN] = ()
    left_out_groups: Annotated[Sequence[int], HIDDEN] = ()
    """Both are of each of `campaigns`."""
    rows: int
    features: int
    tree_shares: Annotated[Sequence[float], HIDDEN] = ()
    """See `blending.tree_shares`."""
    typical_pace: float = 0.0
    """The median campaign's conversions per user and day."""
    settings: ModelSettings


def results_file(key: str) -> str:
    """Where the fit keeps a campaign's `against_pool` results."""
    return f"campaigns/{key}.arrow"


def global_model(settings: ModelSettings) -> str:
    """The model whose global part the global+local model builds on."""
    return "global_local" if settings.fit == "joint" else "interaction"


@dataclass(frozen=True)
class Pooled:
    """A stored pooled fit. It holds its own copy of the feature names and campaign words."""

    artifact: Artifact
    _files: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def open(scope: Scope) -> "Pooled":
        """Refuses a fit that was built on other profiles than the stored ones."""
        artifact = scope.store.get(NAME)
        require_built_from(artifact, scope.store.get("user_profiles"))
        return Pooled(artifact)

    @cached_property
    def facts(self) -> PooledFacts:
        return PooledFacts.of(self.artifact)

    @property
    def settings(self) -> ModelSettings:
        return self.facts.settings

    @cached_property
    def space(self) -> CampaignSpace:
        folder, arrays = self.artifact.folder, self._arrays("encoder")
        features, words = folder.read_frame("features.parquet"), folder.read_frame("words.parquet")
        encoder = Encoder.from_arrays(arrays, features)
        reference = encoder.encode(unpack_profiles(self._arrays("reference")))
        space = CampaignSpace(encoder, features, reference, self.settings, words, arrays["basis"])
        return (
            replace(space, drift=folder.read_frame("drift.parquet").set_index("day"))
            if self.is_current_format
            else space
        )

    @property
    def is_current_format(self) -> bool:
        """One of format version 1 can be scored and explained, but no campaign can be fitted against it."""
        return self.facts.format_version > 1

    @property
    def reference_draws(self) -> np.ndarray:
        return self._arrays("reference")["draws"]

    @property
    def trees(self) -> list[Trees]:
        """By fit."""
        return [Trees(self._arrays("trees")[str(fit)]) for fit in FITS]

    def position(self, campaign_id: str) -> int | None:
        """The campaign's place among those that the fit learned from, if it was one."""
        return self._positions.get(campaign_id)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {campaign_id: place for place, campaign_id in enumerate(self.facts.campaigns)}

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        if name not in self._files:
            arrays = self.artifact.folder.read_arrays(f"{name}.arrow")
            self._files[name] = arrays if self.is_current_format else format_1.pooled_arrays(arrays)
        return self._files[name]

    def _part(self, name: str) -> GlobalPart:
        arrays = self._arrays(name)
        return GlobalPart(arrays["shared"], arrays["interaction"], arrays["filtered"])

    def fit(self, model: str, fit: int) -> PooledFit:
        name = f"{global_model(self.settings) if model == 'global_local' else model}/{fit}"
        arrays = self._arrays(name)
        return PooledFit(
            self._part(name), Scales(arrays["by_group"], arrays["by_campaign"]), arrays["inner_auc"]
        )

    def left_out(self, campaign_id: str, fits: list[int]) -> list[GlobalPart]:
        """The global parts that these fits learn without the campaign.

        There are none if they were not made, because the campaign was tested in the other way at the time.
        """
        if (position := self.position(campaign_id)) is None:
            return [self.fit("global_local", fit).part for fit in fits]
        names = [f"left_out/{self.facts.left_out_groups[position]}-{fit}" for fit in fits]
        return [self._part(name) for name in names if self.artifact.folder.exists(f"{name}.arrow")]
