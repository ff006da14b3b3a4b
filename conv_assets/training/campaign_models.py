"""Each campaign's own models: local, merge, interaction, global+local and trees.

Every such artifact holds `model.arrow`: the final `weights`; the `scores` (examples, fits) of the training examples;
the early fit's scores of the `later` ones; and, if linear, the `inner_auc` that each fit's tuning saw. The pooled
models also hold the campaign's `Pairing`, and the trees its `Likeness` on the as-of day.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.basics.progress import tracked
from conv_assets.features.profiles import Profiles
from conv_assets.features.weighting import Weighting
from conv_assets.maths.bayes import presence
from conv_assets.maths.design import Rows
from conv_assets.maths.family import OWN
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS
from conv_assets.maths.local import best_of, fit_local, reads_presence
from conv_assets.maths.pooled import OwnPart
from conv_assets.project import Scope, Stage, StageScope, stage
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.store import Artifact, Facts, Folder
from conv_assets.training.corpus import family
from conv_assets.training.pooled import Pooled, require_built_from
from conv_assets.training.tree_columns import tree_columns

MODELS = ("local", "merge", "interaction", "global_local", "trees")
FILE, PAIRING_FILE, LIKENESS_FILE = "model.arrow", "pairing.arrow", "likeness.arrow"


class LocalFacts(Facts):
    algorithm: str
    """The best in validation of `algorithms`."""
    algorithms: tuple[str, ...] = ()
    constant: float
    reads_presence: bool
    nonzero_weights: int


class PooledModelFacts(Facts):
    in_pooled_fit: bool
    """False for a campaign that the pooled fit did not learn from."""
    nonzero_weights: int


def model_artifact(scope: Scope, model: str, key: str) -> Artifact:
    return scope.store.get(f"{model}_model/{key}")


def each_campaign(
    scope: Scope, what: str, build: Callable[[Campaign], Artifact], campaigns: list[Campaign]
) -> list[Artifact]:
    return list(tracked(scope.engine.map(build, campaigns), len(campaigns), what))


def _local(scope: StageScope, profiles: Artifact, weighting: Weighting, campaign: Campaign) -> Artifact:
    seed_set, settings = SeedSet.open(scope, campaign.key), scope.settings.models
    require_built_from(seed_set.artifact, profiles)

    def write(folder: Folder) -> LocalFacts:
        matrix, split = weighting.matrix(seed_set.snapshot()), seed_set.split
        fits = [fit_local(algorithm, matrix, split) for algorithm in settings.local_algorithms]
        best, later = (
            best_of(fits, split.labels[split.tuning(FINAL)].sum()),
            weighting.matrix(seed_set.later.snapshot()),
        )
        arrays = {"weights": best.weights, "inner_auc": best.inner_auc}
        for prefix, fit in {"": best, **{f"local_{fit.algorithm} ": fit for fit in fits}}.items():
            read = presence(later) if reads_presence(fit.algorithm) else later
            arrays |= {f"{prefix}scores": fit.scores, f"{prefix}later": read @ fit.early_weights}
        folder.write_arrays(FILE, arrays)
        return LocalFacts(
            algorithm=best.algorithm,
            algorithms=settings.local_algorithms,
            constant=best.constant,
            reads_presence=reads_presence(best.algorithm),
            nonzero_weights=int(np.count_nonzero(best.weights)),
        )

    return scope.build(write, campaign)


@stage(
    "local_model",
    group="models",
    inputs=["seed_set", "user_profiles"],
    settings=["models"],
    facts=LocalFacts,
    per_campaign=True,
    kept=True,
)
def build_local_models(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """Weights from the campaign's own seed set alone."""
    profiles = Profiles.open(scope)
    build = partial(_local, scope, profiles.artifact, Weighting.of(profiles.features, scope.settings.models))
    return each_campaign(scope, "Local models", build, campaigns)


class _AgainstPool:
    """One campaign's fits against the stored pooled fit."""

    def __init__(self, pooled: Pooled, campaign: Campaign, words: pd.DataFrame, seed_set: SeedSet) -> None:
        self.pooled, self.campaign, self.seed_set, self.split = pooled, campaign, seed_set, seed_set.split
        self.position, self.view = pooled.position(campaign.id), pooled.space.view(campaign.id, words)
        self.rows = self.view.rows(pooled.space.encode(seed_set), seed_set)
        self.later = self.view.served(pooled.space.encode(seed_set.later), seed_set.later.split.labels)

    def scores(self, rows: Rows, weights: list[np.ndarray]) -> np.ndarray:
        return rows.scores(np.column_stack([self.view.without_strata(each) for each in weights]))

    def result(self, weights: list[np.ndarray], inner_auc: list[float]) -> dict[str, np.ndarray]:
        return {
            "weights": self.view.fold_in(weights[FINAL]),
            "scores": self.scores(self.rows, weights),
            "later": self.scores(self.later, [weights[EARLY]])[:, 0],
            "inner_auc": np.array(inner_auc),
        }

    def trees(self) -> dict[str, np.ndarray]:
        columns = tree_columns(self.rows.dense, self.seed_set.likeness())
        return {
            "weights": np.zeros(len(self.view.encoder.groups), np.float32),
            "scores": np.column_stack([trees.scores(columns) for trees in self.pooled.trees]),
            "later": self.pooled.trees[EARLY].scores(
                tree_columns(self.later.dense, self.seed_set.later.likeness())
            ),
        }

    def global_only(self, model: str) -> dict[str, np.ndarray]:
        fits = [self.pooled.fit(model, fit) for fit in FITS]
        inner_auc = [np.nan if self.position is None else fit.inner_auc[self.position] for fit in fits]
        return self.result([fit.part.weights(self.view.metadata) for fit in fits], inner_auc)

    def global_local(self) -> dict[str, np.ndarray]:
        """Also `cold_start`: for each fold, the reported examples' scores by a fit without this campaign."""
        split, metadata = self.split, self.view.metadata
        own = OwnPart(family(self.pooled.space, metadata[None]), self.rows, split)
        fits = [self.pooled.fit("global_local", fit) for fit in FITS]
        bases = [fit.part.weights(metadata) for fit in fits]
        if self.position is not None and self.pooled.settings.fit == "joint":
            tuned = [(fit.scales.by_campaign[self.position], fit.inner_auc[self.position]) for fit in fits]
        else:
            tuned = [own.tune(bases[fit], fits[fit].scales.by_group[OWN], fit) for fit in range(FOLDS)]
            tuned += [tuple(np.mean(tuned, axis=0))] * (len(FITS) - FOLDS)
        scales = [fit.scales.by_group[OWN] + shift for fit, (shift, _) in zip(fits, tuned, strict=True)]
        weights = [bases[fit] + own.fit(bases[fit], scales[fit], split.training(fit)) for fit in FITS]
        arrays = self.result(weights, [auc for _, auc in tuned])
        reported = self.later if self.seed_set.tested_on == "later_days" else self.rows
        strangers = [part.weights(metadata) for part in self.pooled.left_out(self.campaign.id)]
        arrays["cold_start"] = self.scores(reported, strangers)
        return arrays


def _pooled_model(
    scope: StageScope, pooled: Pooled, words: pd.DataFrame, model: str, campaign: Campaign
) -> Artifact:
    seed_set = SeedSet.open(scope, campaign.key)
    require_built_from(seed_set.artifact, scope.store.get("user_profiles"))
    own_words = words[words["campaign_id"] == campaign.id]

    def write(folder: Folder) -> PooledModelFacts:
        fits = _AgainstPool(pooled, campaign, own_words, seed_set)
        own = {"global_local": fits.global_local, "trees": fits.trees}
        folder.write_arrays(FILE, arrays := own.get(model, partial(fits.global_only, model))())
        folder.write_arrays(PAIRING_FILE, vars(fits.view.pairing))
        if model == "trees":
            folder.write_arrays(LIKENESS_FILE, seed_set.likeness_now().to_arrays())
        return PooledModelFacts(
            in_pooled_fit=fits.position is not None, nonzero_weights=int(np.count_nonzero(arrays["weights"]))
        )

    return scope.build(write, campaign)


def _pooled_stage(model: str, description: str) -> Stage:
    inputs = ["pooled_fit", "seed_set", "campaign_vectors", "user_profiles"]

    @stage(
        f"{model}_model",
        group="models",
        inputs=inputs,
        facts=PooledModelFacts,
        per_campaign=True,
        kept=True,
        description=description,
    )
    def build(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
        words = tables.read_small(scope, "campaign_vectors")
        fit = partial(_pooled_model, scope, Pooled.open(scope), words, model)
        return each_campaign(scope, f"{model} models", fit, campaigns)

    return build


MODEL_STAGES: list[Stage] = [
    build_local_models,
    _pooled_stage("merge", "The weights that all campaigns share: who converts at all."),
    _pooled_stage(
        "interaction",
        "The shared weights plus those that follow from the campaign's creatives and landing pages.",
    ),
    _pooled_stage(
        "global_local",
        "The shared and metadata weights plus the campaign's own. Without converters, the first two.",
    ),
    _pooled_stage(
        "trees",
        "Gradient-boosted trees, shared by all campaigns, on users' habits and likeness to its converters.",
    ),
]
MODEL_ASSETS = [each.name for each in MODEL_STAGES]
