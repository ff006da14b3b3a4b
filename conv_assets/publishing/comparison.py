"""The guard against a model that is clearly worse than the one in service, on rows that neither learned from.

The new run gives its `held_out` scores, and there are three comparisons:

- Rows cut off since the old run's as-of day are scored by the old model. If the new scores are an early fit's, so are
  the old ones: the served fit has learned from weeks more, and would win for that alone.
- Rows that both runs hold have a held-out score from each. That shows damage to the profiles, which would drag both
  models down alike on the newer rows.
- On those same rows, the new final fit is set against the old held-out scores. It has learned from them, so it loses
  only if it is broken. That can be the work of the latest weeks' logs, which no early fit has seen.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from conv_assets import __version__
from conv_assets.evaluation.held_out import HeldOutFacts
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.folds import EARLY, FINAL
from conv_assets.maths.ranking import Pairs
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact
from conv_assets.publishing.contents import abridged
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import Run
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of

_FALSE_ALARM_RATE = 0.01
"""The highest probability that chance alone blocks a run, however many campaigns it has."""
_MIN_CONVERTERS = 10


@dataclass(frozen=True)
class AucComparison:
    """The AUCs of the old and the new model on the same rows.

    Attributes:
        old: The AUC of the model in service.
        new: The AUC of the new model.
        variance: The variance of the difference between the two.
        converters: The number of converters among the rows.
    """

    old: float
    new: float
    variance: float
    converters: int

    @staticmethod
    def of(pairs: Pairs, old_scores: np.ndarray, new_scores: np.ndarray) -> "AucComparison | None":
        """Compare two models' scores on these pairs of rows. The result is None if there is no converter."""
        if not pairs.positives:
            return None
        variance = pairs.mean_and_variance(old_scores, new_scores)[1]
        return AucComparison(pairs.auc(old_scores), pairs.auc(new_scores), variance, pairs.positives)

    @staticmethod
    def pooled(comparisons: Iterable["AucComparison"]) -> "AucComparison":
        """Return the mean of independent comparisons, weighted by their converters."""
        old, new, variance, converters = np.array(list(map(astuple, comparisons))).T
        weights = converters / converters.sum()
        return AucComparison(weights @ old, weights @ new, weights**2 @ variance, int(converters.sum()))

    def __str__(self) -> str:
        return f"AUC {self.new:.3f} against {self.old:.3f} ({self.converters:,} converters)"


def significant_drops(comparisons: dict[str, AucComparison], margin: float) -> dict[str, AucComparison]:
    """Return the comparisons in which the AUC fell by significantly more than `margin`.

    Each is a one-sided t-test with a Bonferroni correction. Comparisons with few converters are not tested.
    """
    testable = {name: auc for name, auc in comparisons.items() if auc.converters >= _MIN_CONVERTERS}
    drops = {}
    for name, auc in testable.items():
        critical_value = stdtrit(auc.converters - 1, 1 - _FALSE_ALARM_RATE / len(testable))
        if auc.old - auc.new - margin > critical_value * auc.variance**0.5:
            drops[name] = auc
    return drops


def remap_columns(snapshot: Snapshot, columns: np.ndarray, width: int) -> Snapshot:
    """Return the same profiles with feature i in column `columns[i]`, or left out where that is -1."""
    cells = snapshot.counts.tocoo()
    kept = np.flatnonzero(columns[cells.col] >= 0)
    # Each cell holds its position in the old arrays, plus 1, so that counts and ages can be reordered alike.
    positions = sparse.csr_array(
        (kept + 1, (cells.row[kept], columns[cells.col[kept]])), (len(snapshot), width)
    )
    positions.sort_indices()
    old_positions = positions.data - 1
    moved = {
        "indptr": positions.indptr,
        "indices": positions.indices.astype(np.int32),
        "width": np.array(width),
    }
    values = {
        "data": snapshot.counts.data[old_positions],
        "ages": snapshot.ages[old_positions],
        "summary": snapshot.summary,
    }
    return Snapshot.from_arrays(moved | values)


def _compare_campaign(
    project: Project, served: Run, pooled: Pooled, old_columns: np.ndarray | None, key: str
) -> tuple[AucComparison | None, ...]:
    """Return the three comparisons of one campaign's models that the module's docstring lists.

    The first is None without `old_columns`, which has each of today's features' column in the old model. The others are
    None after a change of settings or of the way the campaign is tested.
    """
    old_held_out = served.artifacts[f"held_out/{key}"]
    new_held_out = project.store.get(f"held_out/{key}")
    old_facts = HeldOutFacts.of(old_held_out)
    seed_set = SeedSet.open(project, key)
    positions = np.flatnonzero(seed_set.split.has_unseen_score)
    split = seed_set.split.take(positions)
    rows = new_held_out.folder.read_frame(tables.ROWS)
    new_scores = rows["score"].to_numpy()

    on_newer_rows = on_common_rows = of_final_fit = None
    is_newer = split.days >= served.as_of
    has_old_fit = old_facts.tested_on is not None or not split.withheld
    if old_columns is not None and has_old_fit and (is_newer & split.labels).any():
        profiles = remap_columns(
            seed_set.snapshot(positions[is_newer]), old_columns, len(pooled.space.features)
        )
        stored = StoredModels(served.seen_from(project), pooled, key, EARLY if split.withheld else FINAL)
        old_model = kind_of(EvaluationFacts.of(served.artifacts[f"evaluation/{key}"]).served).model(stored)
        old_scores = np.zeros(len(new_scores))
        old_scores[is_newer] = old_model.logits(pooled.space.encoder.encode(profiles))
        on_newer_rows = AucComparison.of(split.pairs(is_newer), old_scores, new_scores)
    if old_facts == HeldOutFacts.of(new_held_out):
        old_rows = old_held_out.folder.read_frame(tables.ROWS).set_index("row")
        old_scores = old_rows["score"].reindex(rows["row"]).to_numpy()
        pairs = split.pairs(~np.isnan(old_scores))
        on_common_rows = AucComparison.of(pairs, old_scores, new_scores)
        of_final_fit = AucComparison.of(pairs, old_scores, rows["final"].to_numpy())
    return on_newer_rows, on_common_rows, of_final_fit


def _describe(comparisons: dict[str, AucComparison]) -> str:
    return abridged([f"{name}: {comparison}" for name, comparison in comparisons.items()])


def judge_models(project: Project, artifacts: dict[str, Artifact], served: Run) -> Verdict:
    """Compare the new results with the run in service: each changed campaign alone, and all of them together."""
    changed_keys = [
        name.removeprefix("held_out/")
        for name, artifact in artifacts.items()
        if name.startswith("held_out/")
        and name in served.artifacts
        and served.artifacts[name].id != artifact.id
    ]
    pooled = Pooled(served.artifacts["pooled_fit"])
    old_columns = None
    # Another release may encode profiles otherwise than the old weights expect.
    if served.facts["versions"]["conv-assets"] == __version__:
        profiles = Profiles.open(project)
        old_features = pd.Index(pooled.artifact.folder.read_frame("features.parquet", ["feature"])["feature"])
        old_columns = old_features.get_indexer(profiles.features["feature"])
        if changed_keys:
            profiles.hold()
    compare = partial(_compare_campaign, project, served, pooled, old_columns)
    results = dict(zip(changed_keys, project.engine.map_in_processes(compare, changed_keys), strict=True))

    comparisons: dict[str, AucComparison] = {}
    overall: dict[str, AucComparison] = {}
    since = f"rows since {day_date(served.as_of)}"
    for position, rows in enumerate(
        [since, "rows that both runs hold", "rows that the new model learned from"]
    ):
        by_campaign = {f"{key} on {rows}": auc for key, found in results.items() if (auc := found[position])}
        if len(by_campaign) > 1:
            name = f"all campaigns on {rows}"
            overall[name] = comparisons[name] = AucComparison.pooled(by_campaign.values())
        comparisons |= by_campaign
    if not comparisons:
        return Verdict(True, "There are no rows to compare on.")
    if drops := significant_drops(comparisons, project.settings.publishing.max_auc_drop):
        return Verdict(
            False, f"The new models are clearly worse than those of run {served.number}: {_describe(drops)}."
        )
    return Verdict(True, f"None is clearly worse: {_describe(overall or comparisons)}.")
