"""The stored pooled fit: all that campaigns share, so that any one of them can be fitted against it later."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.errors import InputError
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.folder import Folder
from conv_assets.models.family import PARTS, Scales
from conv_assets.models.folds import FITS, FOLDS
from conv_assets.models.objective import Objective
from conv_assets.models.pooled import PooledFit, Start, left_out_groups
from conv_assets.models.prior import GlobalPart
from conv_assets.project import Project
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import build_seed_sets
from conv_assets.settings.models import ModelSettings
from conv_assets.store import Artifact
from conv_assets.training.campaigns import CampaignSpace
from conv_assets.training.corpus import Corpus
from conv_assets.training.encoder import PAIR_COLUMNS, Encoder

NAME = "pooled_fit"
_EARLY_SHARE = 0.75
_UNTRAINED_WEIGHT = 0.2
_UNTRAINED_RATE = 0.001


def global_model(settings: ModelSettings) -> str:
    """The model whose global part the global+local model builds on."""
    return "global_local" if settings.fit == "joint" else "interaction"


def _untrained(corpus: Corpus) -> PooledFit:
    """With no converter anywhere: favour active users whose profiles match the campaign's words."""
    space = corpus.space
    shared, word_match, events = np.zeros(len(space.encoder.groups), np.float32), 1, PAIR_COLUMNS
    shared[[word_match, events]] = _UNTRAINED_WEIGHT
    part = GlobalPart(shared, np.zeros((space.basis.shape[1], 0), np.float32), np.zeros(0, np.int64))
    return PooledFit(part, Scales(corpus.family.typical, np.zeros(0)), np.zeros(0))


def _warm_start(project: Project, space: CampaignSpace) -> Start | None:
    """Begin each fit from the stored one's shared weights, matched by feature name.

    The latent directions and the campaigns' basis are learned anew, so their weights start from zero.
    """
    stored = project.store.find(NAME)
    if stored is None or Pooled(stored).settings != space.settings:
        return None
    previous = Pooled(stored)
    encoder, fixed = previous.space.encoder, np.arange(space.encoder.latent.start)
    found = pd.Index(previous.space.features["feature"]).get_indexer(space.features["feature"])
    source = np.concatenate([fixed, encoder.dense + found[found >= 0]])
    target = np.concatenate([fixed, space.encoder.dense + np.flatnonzero(found >= 0)])

    def start(model: str, fit: int, objective: Objective) -> np.ndarray:
        theta, sd = np.zeros(objective.size, np.float32), objective.prior.shared[target]
        theta[target] = previous.fit(model, fit).part.shared[source] / np.where(sd > 0, sd, np.inf)
        return theta

    return start


def _write(project: Project, folder: Folder) -> dict[str, Any]:
    corpus, base = Corpus.learn(project), global_model(project.settings.models)
    space, models = corpus.space, [model for model in PARTS if model != "global_local" or model == base]
    folder.write_arrays("encoder.arrow", space.encoder.to_arrays() | {"basis": space.basis})
    folder.write_arrays("reference.arrow", corpus.reference.to_arrays())
    folder.write_table("features.parquet", space.features)
    folder.write_table("words.parquet", space.words)
    start = _warm_start(project, space)
    cutoff, rate = None, _UNTRAINED_RATE
    if corpus.campaigns:
        pool = corpus.pool(project)
        fits = pool.fit(models, start)
        cutoff = int(np.quantile(np.concatenate([split.days for split in pool.splits]), _EARLY_SHARE))
        for fold, part in enumerate(pool.before(base, fits[base], cutoff)):
            folder.write_arrays(f"early/{fold}.arrow", vars(part))
        for fold, parts in enumerate(pool.without_campaigns(base, fits[base])):
            for group, part in enumerate(parts):
                folder.write_arrays(f"left_out/{fold}-{group}.arrow", vars(part))
        rate = float(np.median([seed_set.conversion_rate for seed_set in corpus.seed_sets]))
    else:
        fits = {model: [_untrained(corpus)] * len(FITS) for model in models}
    for model, each in fits.items():
        for fit, fitted in enumerate(each):
            arrays = vars(fitted.part) | vars(fitted.scales) | {"inner_auc": fitted.inner_auc}
            folder.write_arrays(f"{model}/{fit}.arrow", arrays)
    return {
        "campaigns": [campaign.id for campaign in corpus.campaigns],
        "rows": sum(seed_set.artifact.meta["rows"] for seed_set in corpus.seed_sets),
        "features": len(space.features),
        "warm_start": start is not None,
        "cutoff_day": cutoff,
        "typical_rate": rate,
        "settings": project.settings.models.model_dump(),
    }


def build_pooled_fit(project: Project) -> Artifact:
    """Brings every active campaign's seed set up to date first, whichever partitions the run covers."""
    seed_sets = build_seed_sets(project, read_roster(project).active)
    inputs = [Profiles.open(project).artifact, project.store.get("campaign_vectors"), *seed_sets]
    return project.store.build(
        NAME, lambda folder: _write(project, folder), inputs=inputs, params=project.settings.models
    )


@dataclass(frozen=True)
class Pooled:
    """A stored pooled fit. It holds its own copy of the feature names and campaign words."""

    artifact: Artifact
    _files: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def open(project: Project) -> "Pooled":
        """Refuses a fit that was built on other profiles than the stored ones."""
        artifact = project.store.get(NAME)
        require_built_from(artifact, project.store.get("user_profiles"))
        return Pooled(artifact)

    @cached_property
    def settings(self) -> ModelSettings:
        return ModelSettings.model_validate(self.artifact.meta["settings"])

    @cached_property
    def space(self) -> CampaignSpace:
        folder = self.artifact.folder
        arrays = folder.read_arrays("encoder.arrow")
        encoder = Encoder.from_arrays(arrays)
        reference = encoder.encode(Snapshot.from_arrays(folder.read_arrays("reference.arrow")))
        features, words = folder.read_frame("features.parquet"), folder.read_frame("words.parquet")
        return CampaignSpace(encoder, features, reference, self.settings, words, arrays["basis"])

    def position(self, campaign_id: str) -> int | None:
        """The campaign's place among those that the fit learned from, if it was one."""
        campaigns = self.artifact.meta["campaigns"]
        return campaigns.index(campaign_id) if campaign_id in campaigns else None

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        if name not in self._files:
            self._files[name] = self.artifact.folder.read_arrays(f"{name}.arrow")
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

    def left_out(self, campaign_id: str) -> list[GlobalPart]:
        """For each fold, a global part that saw neither the fold nor the campaign."""
        position = self.position(campaign_id)
        if position is None:
            return [self.fit("global_local", fold).part for fold in range(FOLDS)]
        group = left_out_groups(len(self.artifact.meta["campaigns"]))[position]
        return [self._part(f"left_out/{fold}-{group}") for fold in range(FOLDS)]

    def early(self) -> list[GlobalPart]:
        """For each fold, a global part that saw neither the fold nor anything from `meta["cutoff_day"]` on."""
        return [self._part(f"early/{fold}") for fold in range(FOLDS)]


def require_built_from(artifact: Artifact, source: Artifact) -> None:
    if artifact.built_from[source.name] != source.id:
        raise InputError(
            f"{artifact.name} was built on an earlier {source.name} than the stored one, and the two must not be "
            f"mixed. Materialize {artifact.name} again, or do everything with `conv-assets run`."
        )
