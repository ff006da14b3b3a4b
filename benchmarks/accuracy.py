"""Mean AUC for mature, 15-conversion and brand-new campaigns, ours and the peers', on the same rows and folds.

For the last two, a third of the campaigns at a time keep 15 or none of their training converters while the others
keep all. Our default is tuned anew each time. Campaigns with 15 or more converters count, each alike.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks._peers import Peers, Scores
from conv_assets.engine import SERIAL, Engine
from conv_assets.examples import write_example
from conv_assets.models.design import Design
from conv_assets.models.family import Scales
from conv_assets.models.folds import FOLDS, Split
from conv_assets.models.tuning import Sample, tune
from conv_assets.project import Project
from conv_assets.settings import Settings
from conv_assets.stages import prepare
from conv_assets.training.corpus import Corpus

STAGES = {"mature": None, "15_conversions": 15, "brand_new": 0}
_GROUPS = 3
_ALL = ["history", "summary", "latent", "match"]
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    **{f"without_{extra}": {"extras": [other for other in _ALL if other != extra]} for extra in _ALL},
    "binary_profiles": {"weighting": "binary"},
    "single_scale": {"scales": "single"},
}
Contender = Callable[[list[Split], int, np.ndarray], Scores]


class GlobalLocal:
    """The joint model under some `[models]` settings. Without `retune`, it tunes once per fold as the peers do."""

    def __init__(self, project: Project, retune: bool, **models: Any) -> None:
        given = project.settings.model_dump(exclude_unset=True) | {"models": models}
        project = Project.open(project.data, Settings.model_validate(given))
        prepare(project)
        corpus, self.retune = Corpus.learn(project), retune
        self.rows = [corpus.rows(c) for c in range(len(corpus.campaigns))]
        self.views = [corpus.view(c) for c in range(len(corpus.campaigns))]
        self.family, self.design = corpus.family, Design.of(self.rows)
        self.scales: dict[int, Scales] = {}

    def __call__(self, splits: list[Split], fold: int, wanted: np.ndarray) -> Scores:
        if self.retune or fold not in self.scales:
            chosen = [Sample.rows_of(split, fold) for split in splits]
            sample = Sample.of(
                fold, [(r.take(i), s.take(i)) for r, s, i in zip(self.rows, splits, chosen, strict=True)]
            )
            scales = self.scales[fold] = tune(self.family, "global_local", sample)[0]
        else:
            scales = Scales(self.scales[fold].by_group, self.scales[fold].by_campaign * ~wanted)
        training = np.concatenate([split.training(fold) for split in splits])
        objective = self.family.objective("global_local", self.design, scales, training)
        theta = self.family.solve(objective, tolerance=1e-6).theta
        part = objective.global_part(theta)
        return [
            rows.scores(view.without_strata(part.weights(view.metadata) + objective.own_weights(theta, c)))
            for c, (rows, view) in enumerate(zip(self.rows, self.views, strict=True))
        ]


def _mean_aucs(contender: Contender, splits: list[Split], engine: Engine) -> dict[str, float]:
    sizes = np.array([split.labels.sum() for split in splits])
    groups, result = np.argsort(np.argsort(-sizes, kind="stable")) % _GROUPS, {}

    def one_fold(cap: int | None, scores: list[np.ndarray], fold: int) -> None:
        for wanted in [groups >= 0] if cap is None else [groups == group for group in range(_GROUPS)]:
            capped = [split.capped(cap if want else None) for split, want in zip(splits, wanted, strict=True)]
            found = contender(capped, fold, wanted)
            for c in np.flatnonzero(wanted):
                scores[c][:, fold] = found[c]

    for stage, cap in STAGES.items():
        scores = [np.zeros((len(split.labels), FOLDS)) for split in splits]
        list(engine.map(partial(one_fold, cap, scores), range(FOLDS)))
        aucs = np.array(
            [split.pairs().auc(split.held_out(each)) for split, each in zip(splits, scores, strict=True)]
        )
        result[stage] = round(float(aucs[sizes >= 15].mean()), 4)
    return result


def _compare(project: Project, ablation: bool, only: list[str]) -> dict[str, Any]:
    prepare(project)
    peers = Peers(Corpus.learn(project))
    makers: dict[str, Callable[[], Contender]] = {
        "ours": lambda: GlobalLocal(project, True),
        "most_active": lambda: peers.most_active,
        "local_logistic": lambda: peers.local_logistic,
        "merged_logistic": lambda: peers.merged_logistic,
        "lightgbm": lambda: peers.lightgbm,
        "paper_preset": lambda: GlobalLocal(project, False, preset="paper"),
        "lightgbm_with_our_history": lambda: partial(peers.lightgbm, history=True),
    }
    if ablation:
        makers = {name: partial(GlobalLocal, project, False, **models) for name, models in ABLATIONS.items()}
    results: dict[str, Any] = {}
    for name in only or makers:
        with threadpool_limits(1, "blas"):  # LightGBM has threads of its own
            results[name] = _mean_aucs(
                makers[name](), peers.splits, SERIAL if "lightgbm" in name else project.engine
            )
        print(name, results[name], file=sys.stderr, flush=True)
    if not ablation and not only:
        rivals = [aucs for name, aucs in results.items() if name != "ours"]
        results["lead"] = {s: round(results["ours"][s] - max(aucs[s] for aucs in rivals), 4) for s in STAGES}
    return results


def main(
    online_retail: Path = Path("../shared/data/online-retail/online_retail.parquet"),
    examples: str = "simulated,online-retail,complete-journey",
    ablation: bool = False,
    only: str = "",
    seed: int = 0,
) -> dict[str, Any]:
    """--ablation takes our additions away one at a time, in place of the peers. --only names some contenders."""
    results = {}
    for name in examples.split(","):
        with tempfile.TemporaryDirectory() as folder:
            options = {"simulated": {"seed": seed}, "online-retail": {"source": online_retail}}.get(name, {})
            print(write_example(name, Path(folder), **options), file=sys.stderr)
            given = Project.open(folder).settings.model_dump(exclude_unset=True)
            if name == "online-retail":  # or the peers would take an hour
                given["seeds"]["max_negatives"] = 800
            results[name] = _compare(
                Project.open(folder, Settings.model_validate(given)),
                ablation,
                only.split(",") if only else [],
            )
    return results
