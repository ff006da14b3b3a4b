"""What a data scientist would reach for instead, each tuned by AUC between the training folds.

A contender takes each campaign's split and a fold, and returns each campaign's scores. The pooled peers tune once
per fold, on the uncapped seed sets, which if anything favours them.
"""

from collections.abc import Callable
from functools import cache
from itertools import product

import lightgbm
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from conv_assets.features.snapshot import SUMMARY
from conv_assets.models.folds import Split, inner_folds
from conv_assets.training.corpus import Corpus

Scores = list[np.ndarray]
_TREE_FEATURES = 1000


def _int32(matrix: sparse.sparray) -> sparse.csr_matrix:
    matrix = sparse.csr_matrix(matrix, dtype=np.float64)
    return sparse.csr_matrix(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )


class Peers:
    def __init__(self, corpus: Corpus) -> None:
        snapshots = [seed_set.snapshot() for seed_set in corpus.seed_sets]
        self.splits = [seed_set.split for seed_set in corpus.seed_sets]
        sizes = [len(split.labels) for split in self.splits]
        self.cuts, self.campaign = np.cumsum(sizes)[:-1], np.repeat(np.arange(len(sizes)), sizes)
        self.labels = np.concatenate([split.labels for split in self.splits])
        self.folds = np.concatenate([split.folds for split in self.splits])
        counts = sparse.vstack([snapshot.counts for snapshot in snapshots], format="csr")
        history = (corpus.space.features["source"] == "history").to_numpy()
        summary = np.vstack([snapshot.summary for snapshot in snapshots])
        self.events, profile = summary[:, SUMMARY.index("events")], counts[:, np.flatnonzero(~history)]
        level = np.log1p(self.events)[:, None]
        self.views = [
            _int32(sparse.hstack([profile > 0, level]) / 10),
            _int32(sparse.hstack([TfidfTransformer(sublinear_tf=True).fit_transform(profile), level / 2])),
        ]
        common = np.argsort(-np.bincount(profile.indices), kind="stable")[:_TREE_FEATURES]
        words = corpus.space.words[corpus.space.words["selected"]].pivot(
            index="campaign_id", columns="word", values="weight"
        )
        words = words.reindex([campaign.id for campaign in corpus.campaigns]).fillna(0).T.drop_duplicates().T
        plain = [
            self.campaign[:, None],
            self.events[:, None],
            profile[:, common],
            sparse.csr_array(words.to_numpy())[self.campaign],
        ]
        self.tables = {
            False: _int32(sparse.hstack(plain)),
            True: _int32(sparse.hstack([*plain, summary, counts[:, np.flatnonzero(history)]])),
        }
        self._merged_choice, self._tree_choice = cache(self._tune_merged), cache(self._tune_trees)

    def _mean_auc(self, scores: np.ndarray, fold: int) -> float:
        pairs = [split.pairs(split.folds == fold) for split in self.splits]
        aucs = [each.auc(part) for each, part in zip(pairs, np.split(scores, self.cuts), strict=True)]
        return float(np.average(np.nan_to_num(aucs), weights=[min(each.positives, 10) for each in pairs]))

    def _best(self, candidates: list, predict: Callable[..., np.ndarray], fold: int) -> tuple:
        return max(
            candidates,
            key=lambda c: sum(self._mean_auc(predict(self.folds == a, *c), b) for a, b in inner_folds(fold)),
        )

    def most_active(self, splits: list[Split], fold: int, wanted: np.ndarray) -> Scores:
        return np.split(self.events, self.cuts)

    def local_logistic(self, splits: list[Split], fold: int, wanted: np.ndarray) -> Scores:
        return [self._local(c, split, fold) if wanted[c] else np.zeros(0) for c, split in enumerate(splits)]

    def _local(self, campaign: int, split: Split, fold: int) -> np.ndarray:
        views = [view[self.campaign == campaign] for view in self.views]
        views, usable = [view[:, np.unique(view.indices)] for view in views], split.training(fold)

        def predict(rows: np.ndarray, view: int, cost: float) -> np.ndarray:
            if len(set(split.labels[rows])) < 2:
                return np.zeros(len(rows))
            model = LogisticRegression(C=cost, solver="liblinear", intercept_scaling=10, tol=1e-3)
            return model.fit(views[view][rows], split.labels[rows]).decision_function(views[view])

        def inner(choice: tuple[int, float]) -> float:
            folds = [(usable & (split.folds == a), usable & (split.folds == b)) for a, b in inner_folds(fold)]
            return np.nansum([split.pairs(b).auc(predict(a, *choice)) for a, b in folds])

        return predict(usable, *max(product(range(2), (0.03, 0.3, 3.0)), key=inner))

    def _merged(self, rows: np.ndarray, view: int, cost: float) -> np.ndarray:
        intercepts = 10 * sparse.eye_array(len(self.splits), format="csr")[self.campaign]
        matrix = _int32(sparse.hstack([self.views[view], intercepts]))
        model = LogisticRegression(C=cost, solver="liblinear", tol=1e-4)
        return model.fit(matrix[rows], self.labels[rows]).decision_function(matrix)

    def _tune_merged(self, fold: int) -> tuple:
        return self._best(list(product(range(2), (0.03, 0.1, 0.3, 1.0))), self._merged, fold)

    def merged_logistic(self, splits: list[Split], fold: int, wanted: np.ndarray) -> Scores:
        return np.split(self._merged(self._training(splits, fold), *self._merged_choice(fold)), self.cuts)

    def _training(self, splits: list[Split], fold: int) -> np.ndarray:
        """A campaign without converters is brand-new: it has no rows at all."""
        masks = [split.training(fold) for split in splits]
        return np.concatenate(
            [mask & split.labels[mask].any() for mask, split in zip(masks, splits, strict=True)]
        )

    def _booster(self, rows: np.ndarray, history: bool, leaves: int, rounds: int) -> lightgbm.Booster:
        options = {"objective": "binary", "learning_rate": 0.04, "num_leaves": leaves, "min_data_in_leaf": 50}
        options |= {
            "feature_fraction": 0.3,
            "lambda_l2": 20,
            "max_bin": 31,
            "verbose": -1,
            "force_row_wise": True,
        }
        rates = (np.bincount(self.campaign, self.labels * rows) + 0.5) / (
            np.bincount(self.campaign, rows) + 1
        )
        start = np.log(rates / (1 - rates))[self.campaign]
        data = lightgbm.Dataset(
            self.tables[history][rows], self.labels[rows], init_score=start[rows], categorical_feature=[0]
        )
        return lightgbm.train(options, data, rounds)

    def _tune_trees(self, fold: int, history: bool) -> tuple[int, int]:
        aucs = dict.fromkeys(product((4, 24), (50, 100, 200, 400)), 0.0)
        for leaves, (a, b) in product((4, 24), inner_folds(fold)):
            booster = self._booster(self.folds == a, history, leaves, 400)
            for rounds in (50, 100, 200, 400):
                scores = np.zeros(len(self.labels))
                scores[self.folds == b] = booster.predict(
                    self.tables[history][self.folds == b], num_iteration=rounds
                )
                aucs[leaves, rounds] += self._mean_auc(scores, b)
        return max(aucs, key=aucs.__getitem__)

    def lightgbm(self, splits: list[Split], fold: int, wanted: np.ndarray, history: bool = False) -> Scores:
        booster = self._booster(self._training(splits, fold), history, *self._tree_choice(fold, history))
        scores, rows = np.zeros(len(self.labels)), (self.folds == fold) & wanted[self.campaign]
        scores[rows] = booster.predict(self.tables[history][rows], raw_score=True)
        return np.split(scores, self.cuts)
