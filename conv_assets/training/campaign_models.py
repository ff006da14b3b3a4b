"""Each campaign's own weight vectors: local, merge, interaction and global+local.

Every such artifact holds `model.arrow`: the final `weights`, the `scores` (examples, fits) of the seed set, and
the `inner_auc` that each fit's tuning saw.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.features.profiles import Profiles
from conv_assets.folder import Folder
from conv_assets.models.family import OWN
from conv_assets.models.folds import FINAL, FITS, FOLDS
from conv_assets.models.local import best_of, fit_local, reads_presence
from conv_assets.models.pooled import OwnPart
from conv_assets.progress import tracked
from conv_assets.project import Project
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.store import Artifact
from conv_assets.training.corpus import family
from conv_assets.training.pooled_fit import Pooled, require_built_from
from conv_assets.training.weighting import Weighting

MODELS = ("local", "merge", "interaction", "global_local")
FILE = "model.arrow"


def model_artifact(project: Project, model: str, key: str) -> Artifact:
    return project.store.get(f"{model}_model/{key}")


def each_campaign(
    project: Project, what: str, build: Callable[[Campaign], Artifact], campaigns: list[Campaign]
) -> list[Artifact]:
    return list(tracked(project.engine.map(build, campaigns), len(campaigns), what))


def _local(project: Project, profiles: Artifact, weighting: Weighting, campaign: Campaign) -> Artifact:
    seed_set, settings = SeedSet.open(project, campaign.key), project.settings.models
    require_built_from(seed_set.artifact, profiles)

    def write(folder: Folder) -> dict[str, Any]:
        matrix, split = weighting.matrix(seed_set.snapshot()), seed_set.split
        fits = [fit_local(algorithm, matrix, split) for algorithm in settings.local_algorithms]
        best = best_of(fits, split.labels[split.training(FINAL)].sum())
        arrays = {"weights": best.weights, "scores": best.scores, "inner_auc": best.inner_auc}
        folder.write_arrays(FILE, arrays | {f"local_{fit.algorithm}": fit.scores for fit in fits})
        return {
            "algorithm": best.algorithm,
            "constant": best.constant,
            "reads_presence": reads_presence(best.algorithm),
            "nonzero_weights": int(np.count_nonzero(best.weights)),
        }

    return project.store.build(
        f"local_model/{campaign.key}", write, inputs=[seed_set.artifact], params=settings
    )


def build_local_models(project: Project, campaigns: list[Campaign]) -> list[Artifact]:
    profiles = Profiles.open(project)
    build = partial(
        _local, project, profiles.artifact, Weighting.of(profiles.features, project.settings.models)
    )
    return each_campaign(project, "Local models", build, campaigns)


class _AgainstPool:
    """One campaign's fits against the stored pooled fit."""

    def __init__(self, pooled: Pooled, campaign: Campaign, words: pd.DataFrame, seed_set: SeedSet) -> None:
        self.pooled, self.campaign, self.split = pooled, campaign, seed_set.split
        self.position = pooled.position(campaign.id)
        self.view = pooled.space.view(campaign.id, words)
        self.users = pooled.space.encoder.encode(seed_set.snapshot())

    def scores(self, weights: list[np.ndarray]) -> np.ndarray:
        return np.column_stack([self.users.scores(self.view.fold_in(each)) for each in weights])

    def result(self, weights: list[np.ndarray], inner_auc: list[float]) -> dict[str, np.ndarray]:
        final = self.view.fold_in(weights[FINAL])
        return {"weights": final, "scores": self.scores(weights), "inner_auc": np.array(inner_auc)}

    def global_only(self, model: str) -> dict[str, np.ndarray]:
        fits = [self.pooled.fit(model, fit) for fit in FITS]
        inner_auc = [np.nan if self.position is None else fit.inner_auc[self.position] for fit in fits]
        return self.result([fit.part.weights(self.view.metadata) for fit in fits], inner_auc)

    def global_local(self) -> dict[str, np.ndarray]:
        """Also `cold_start` and `out_of_time`: held-out scores without this campaign, and without the last days."""
        split, metadata = self.split, self.view.metadata
        own = OwnPart(family(self.pooled.space, metadata[None]), self.view.rows(self.users, split), split)
        fits = [self.pooled.fit("global_local", fit) for fit in FITS]
        bases = [fit.part.weights(metadata) for fit in fits]
        if self.position is not None and self.pooled.settings.fit == "joint":
            tuned = [(fit.scales.by_campaign[self.position], fit.inner_auc[self.position]) for fit in fits]
        else:
            tuned = [own.tune(bases[fit], fits[fit].scales.by_group[OWN], fit) for fit in range(FOLDS)]
            tuned.append(tuple(np.mean(tuned, axis=0)))
        scales = [fit.scales.by_group[OWN] + shift for fit, (shift, _) in zip(fits, tuned, strict=True)]
        weights = [bases[fit] + own.fit(bases[fit], scales[fit], split.training(fit)) for fit in FITS]
        arrays = self.result(weights, [auc for _, auc in tuned])
        arrays["cold_start"] = self.scores(
            [part.weights(metadata) for part in self.pooled.left_out(self.campaign.id)]
        )
        if (cutoff := self.pooled.artifact.meta["cutoff_day"]) is not None:
            early = [part.weights(metadata) for part in self.pooled.early()]
            known = split.known_days < cutoff
            arrays["out_of_time"] = self.scores(
                [
                    base + own.fit(base, scales[fit], split.training(fit) & known)
                    for fit, base in enumerate(early)
                ]
            )
        return arrays


def _pooled_model(
    project: Project, pooled: Pooled, words: pd.DataFrame, model: str, campaign: Campaign
) -> Artifact:
    seed_set = SeedSet.open(project, campaign.key)
    require_built_from(seed_set.artifact, project.store.get("user_profiles"))
    own_words = words[words["campaign_id"] == campaign.id]

    def write(folder: Folder) -> dict[str, Any]:
        fits = _AgainstPool(pooled, campaign, own_words, seed_set)
        arrays = fits.global_local() if model == "global_local" else fits.global_only(model)
        folder.write_arrays(FILE, arrays)
        return {
            "in_pooled_fit": fits.position is not None,
            "nonzero_weights": int(np.count_nonzero(arrays["weights"])),
        }

    inputs = [pooled.artifact, seed_set.artifact, project.store.get("campaign_vectors")]
    return project.store.build(f"{model}_model/{campaign.key}", write, inputs=inputs)


def build_pooled_models(project: Project, campaigns: list[Campaign], model: str) -> list[Artifact]:
    """`model` is merge, interaction or global_local."""
    build = partial(
        _pooled_model, project, Pooled.open(project), tables.read_small(project, "campaign_vectors"), model
    )
    return each_campaign(project, f"{model} models", build, campaigns)
