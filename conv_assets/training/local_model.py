"""The local model, which learns from one campaign's seed set alone.

Its artifact has the table of weights. `model.arrow` has the same final `weights`, the `early weights`, the
`inner_auc`, and the examples' `scores` and `later` scores. If several algorithms were tried, it also has
`ALGORITHM scores` and `ALGORITHM later`.
"""

from conv_assets.maths.bayes import presence
from conv_assets.maths.folds import EARLY, FINAL
from conv_assets.maths.local import best_of, fit_local, reads_presence
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.project.settings.models import FIT_SETTINGS
from conv_assets.project.store import Facts, Folder
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import FILE, ExampleScores, FitInputs, FittedKind
from conv_assets.training.registry import StoredModels
from conv_assets.training.scoring import Model
from conv_assets.training.weights import write_weights

_WEIGHTS = {FINAL: "weights", EARLY: "early weights"}


class LocalFacts(Facts):
    """The facts of a campaign's local model.

    Attributes:
        algorithm: The one of `algorithms` that did best in validation.
        algorithms: Those that were tried.
        constant: The regularisation constant that tuning chose.
        reads_presence: Whether the weights apply to the mere presence of a feature, and not to its weighted value.
        nonzero_weights: The number of rows in the table of weights.
    """

    algorithm: str
    algorithms: tuple[str, ...] = ()
    constant: float
    reads_presence: bool
    nonzero_weights: int


class Local(FittedKind):
    """Weights from the campaign's own seed set alone."""

    title = "Local"
    inputs = ("seed_set", "user_profiles")
    settings = FIT_SETTINGS
    facts = LocalFacts

    def write(self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder) -> LocalFacts:
        settings = inputs.scope.settings.models
        algorithms = settings.local_algorithms
        split = seed_set.split
        matrix = inputs.weighting.matrix(seed_set.snapshot())
        later_matrix = inputs.weighting.matrix(seed_set.later.snapshot())
        fits = [
            fit_local(algorithm, matrix, split, split.fits(settings.all_tests)) for algorithm in algorithms
        ]
        best = best_of(fits, split.labels[split.tuning(FINAL)].sum())

        by_prefix = [("", best)]
        if len(fits) > 1:
            by_prefix += [(f"{fit.algorithm} ", fit) for fit in fits]
        arrays = {
            _WEIGHTS[FINAL]: best.weights,
            _WEIGHTS[EARLY]: best.early_weights,
            "inner_auc": best.inner_auc,
        }
        for prefix, fit in by_prefix:
            values = presence(later_matrix) if reads_presence(fit.algorithm) else later_matrix
            arrays[f"{prefix}scores"] = rounded(fit.scores, SCORE_BITS)
            arrays[f"{prefix}later"] = rounded(values @ fit.early_weights, SCORE_BITS)
        folder.write_arrays(FILE, arrays)
        return LocalFacts(
            algorithm=best.algorithm,
            algorithms=algorithms,
            constant=best.constant,
            reads_presence=reads_presence(best.algorithm),
            nonzero_weights=write_weights(folder, inputs.feature_names, {"weight": best.weights}),
        )

    def scores(self, stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
        artifact = stored.artifact(self.name)
        arrays = artifact.folder.read_arrays(FILE)
        algorithms = LocalFacts.of(artifact).algorithms
        scores = {
            self.name: ExampleScores(
                arrays["scores"], arrays["later"], are_log_odds=False, inner_auc=arrays["inner_auc"]
            )
        }
        for algorithm in algorithms:
            prefix = f"{algorithm} " if len(algorithms) > 1 else ""
            scores[f"local_{algorithm}"] = ExampleScores(
                arrays[f"{prefix}scores"], arrays[f"{prefix}later"], are_log_odds=False
            )
        return scores

    def model(self, stored: StoredModels) -> Model:
        artifact = stored.artifact(self.name)
        name = _WEIGHTS[stored.fit]
        weights = artifact.folder.read_arrays(FILE, [name])[name]
        return Model(weights, reads_presence=LocalFacts.of(artifact).reads_presence)

    def is_trained(self, stored: StoredModels) -> bool:
        return LocalFacts.of(stored.artifact(self.name)).nonzero_weights > 0
