"""The local model. Its file holds the final `weights`, the `inner_auc`, and `scores` and `later` for each algorithm."""

import numpy as np

from conv_assets.maths.bayes import presence
from conv_assets.maths.folds import FINAL
from conv_assets.maths.local import best_of, fit_local, reads_presence
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.project.store import Facts, Folder
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import FILE, Fitted, Scores, Task
from conv_assets.training.registry import Stored
from conv_assets.training.scoring import Model


class LocalFacts(Facts):
    algorithm: str
    """The best in validation of `algorithms`."""
    algorithms: tuple[str, ...] = ()
    constant: float
    reads_presence: bool
    nonzero_weights: int


class Local(Fitted):
    """Weights from the campaign's own seed set alone."""

    title = "Local"
    inputs, settings, facts = ("seed_set", "user_profiles"), ("models",), LocalFacts

    def write(self, task: Task, folder: Folder) -> LocalFacts:
        algorithms, split = task.scope.settings.models.local_algorithms, task.seed_set.split
        assert task.shared.weighting
        matrix, later = (
            task.shared.weighting.matrix(each.snapshot()) for each in (task.seed_set, task.seed_set.later)
        )
        fits = [fit_local(algorithm, matrix, split) for algorithm in algorithms]
        best = best_of(fits, split.labels[split.tuning(FINAL)].sum())
        arrays = {"weights": best.weights, "inner_auc": best.inner_auc}
        variants = {f"{fit.algorithm} ": fit for fit in fits} if len(fits) > 1 else {}
        for prefix, fit in {"": best, **variants}.items():
            read = presence(later) if reads_presence(fit.algorithm) else later
            arrays |= {
                f"{prefix}scores": rounded(fit.scores, SCORE_BITS),
                f"{prefix}later": rounded(read @ fit.early_weights, SCORE_BITS),
            }
        folder.write_arrays(FILE, arrays)
        return LocalFacts(
            algorithm=best.algorithm,
            algorithms=algorithms,
            constant=best.constant,
            reads_presence=reads_presence(best.algorithm),
            nonzero_weights=int(np.count_nonzero(best.weights)),
        )

    def scores(self, stored: Stored, seed_set: SeedSet) -> dict[str, Scores]:
        artifact = stored.artifact(self.name)
        arrays, algorithms = artifact.folder.read_arrays(FILE), LocalFacts.of(artifact).algorithms
        found = {self.name: Scores(arrays["scores"], arrays["later"], False, arrays["inner_auc"])}
        for algorithm in algorithms:
            prefix = f"{algorithm} " if len(algorithms) > 1 else ""
            found[f"local_{algorithm}"] = Scores(arrays[f"{prefix}scores"], arrays[f"{prefix}later"], False)
        return found

    def model(self, stored: Stored) -> Model:
        artifact = stored.artifact(self.name)
        weights = artifact.folder.read_arrays(FILE, ["weights"])["weights"]
        return Model(weights, reads_presence=LocalFacts.of(artifact).reads_presence)

    def is_trained(self, stored: Stored) -> bool:
        return LocalFacts.of(stored.artifact(self.name)).nonzero_weights > 0
