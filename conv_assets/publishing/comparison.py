"""The guard against a model that is clearly worse than the one in service, on rows that neither learned from.

The new model gives its held-out scores. Rows cut off since the old model's as-of day are scored by that
model as it is served. Rows that both seed sets hold have a held-out score from each, which shows damage to
the profiles: that would drag both models down alike on the newer rows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from conv_assets import __version__
from conv_assets.evaluation.held_out import HeldOutFacts
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.ranking import Pairs
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact
from conv_assets.publishing.contents import some
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import Run
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

_FALSE_ALARMS = 0.01
"""The most that chance may block a run, however many campaigns it has."""
_FEWEST_CONVERTERS = 10


@dataclass(frozen=True)
class Duel:
    old: float
    new: float
    variance: float
    """Of the difference between the two AUCs."""
    converters: int

    @staticmethod
    def of(pairs: Pairs, old: np.ndarray, new: np.ndarray) -> "Duel | None":
        if not pairs.positives:
            return None
        return Duel(pairs.auc(old), pairs.auc(new), pairs.mean_and_variance(old, new)[1], pairs.positives)

    @staticmethod
    def joined(duels: list["Duel"]) -> "Duel":
        old, new, variance, converters = np.array([list(vars(duel).values()) for duel in duels]).T
        weights = converters / converters.sum()
        return Duel(weights @ old, weights @ new, weights**2 @ variance, int(converters.sum()))


def clearly_lost(duels: dict[str, Duel], margin: float) -> dict[str, Duel]:
    """Those in which the AUC fell by more than `margin`, beyond what chance does in so many comparisons."""
    fair = {name: duel for name, duel in duels.items() if duel.converters >= _FEWEST_CONVERTERS}
    return {
        name: duel
        for name, duel in fair.items()
        if duel.old - duel.new - margin
        > stdtrit(duel.converters - 1, 1 - _FALSE_ALARMS / len(fair)) * duel.variance**0.5
    }


def in_columns(snapshot: Snapshot, columns: np.ndarray, width: int) -> Snapshot:
    """The same profiles with feature i in column `columns[i]`, or left out where that is -1."""
    cells = snapshot.counts.tocoo()
    kept = np.flatnonzero(columns[cells.col] >= 0)
    places = sparse.csr_array((kept + 1, (cells.row[kept], columns[cells.col[kept]])), (len(snapshot), width))
    places.sort_indices()
    order = places.data - 1
    moved = {"indptr": places.indptr, "indices": places.indices.astype(np.int32), "width": np.array(width)}
    values = {"data": snapshot.counts.data[order], "ages": snapshot.ages[order], "summary": snapshot.summary}
    return Snapshot.from_arrays(moved | values)


def _duels(
    project: Project, served: Run, pooled: Pooled, columns: np.ndarray | None, key: str
) -> tuple[Duel | None, Duel | None]:
    """On the newer rows, and on those in common. After a change of settings, only the first counts."""
    old, new = served.artifacts[f"held_out/{key}"], project.store.get(f"held_out/{key}")
    seed_set, rows = SeedSet.open(project, key), new.folder.read_frame(tables.ROWS)
    split, scores, since, common = seed_set.split, rows["score"].to_numpy(), None, None
    newer = split.days >= served.as_of
    if columns is not None and (newer & split.labels).any():
        profiles = in_columns(seed_set.snapshot(newer), columns, len(pooled.space.features))
        model, theirs = Model.calibrated(served.seen_from(project), pooled, key), np.zeros(len(scores))
        theirs[newer] = model.logits(pooled.space.encoder.encode(profiles))
        since = Duel.of(split.pairs(newer), theirs, scores)
    if HeldOutFacts.of(old) == HeldOutFacts.of(new):
        theirs = old.folder.read_frame(tables.ROWS).set_index("row")["score"].reindex(rows["row"]).to_numpy()
        common = Duel.of(split.pairs(~np.isnan(theirs)), theirs, scores)
    return since, common


def judge_models(project: Project, found: dict[str, Artifact], served: Run) -> Verdict:
    """Each changed campaign is judged alone, and all of them together."""
    names = (name for name in found if name.startswith("held_out/") and name in served.artifacts)
    keys = [name.partition("/")[2] for name in names if served.artifacts[name].id != found[name].id]
    pooled, columns = Pooled(served.artifacts["pooled_fit"]), None
    # Another release may encode profiles otherwise than the old weights expect.
    if served.facts["versions"]["conv-assets"] == __version__:
        known = pd.Index(pooled.artifact.folder.read_frame("features.parquet", ["feature"])["feature"])
        columns = known.get_indexer((profiles := Profiles.open(project)).features["feature"])
        if keys:
            profiles.hold()
    results = list(project.engine.map_in_processes(partial(_duels, project, served, pooled, columns), keys))
    duels: dict[str, Duel] = {}
    for kind, rows in enumerate([f"rows since {day_date(served.as_of)}", "rows that both runs hold"]):
        each = {
            f"{key} on {rows}": duel for key, both in zip(keys, results, strict=True) if (duel := both[kind])
        }
        duels |= {f"all campaigns on {rows}": Duel.joined(list(each.values()))} if len(each) > 1 else {}
        duels |= each
    lost = clearly_lost(duels, project.settings.publishing.max_auc_drop)
    shown = (
        lost or {name: duel for name, duel in duels.items() if name.startswith("all campaigns on")} or duels
    )
    figures = some(
        [
            f"{name}: AUC {d.new:.3f} against {d.old:.3f} ({d.converters:,} converters)"
            for name, d in shown.items()
        ]
    )
    if lost:
        return Verdict(
            False, f"The new models are clearly worse than those of run {served.number}: {figures}."
        )
    return Verdict(
        True, f"None is clearly worse: {figures}." if duels else "There are no rows to compare on."
    )
