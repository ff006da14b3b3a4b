"""Our uplift model against causalml's learners on Hillstrom's e-mail experiment, by the Qini score on held-out users.

The two e-mails are two campaigns with one control group. Each split trains on half of the customers. A peer is tuned by
its Qini on a third of the training half, and fitted again on all of it. `best_in_hindsight` is the one setting of any
peer with the best mean Qini on the test halves themselves, which no user could have known.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from causalml.inference.meta import BaseRLearner, BaseSRegressor, BaseTRegressor, BaseXRegressor
from causalml.inference.tree import UpliftRandomForestClassifier
from causalml.metrics import qini_score
from lightgbm import LGBMRegressor
from scipy import stats
from scipy.special import logit
from sklearn.linear_model import Ridge

from conv_assets.estimators import LocalClassifier
from conv_assets.maths.uplift import Converters, fit_ratios

EMAILS, NO_EMAIL = ["Mens E-Mail", "Womens E-Mail"], "No E-Mail"
Peer = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From columns, treated and outcomes, the uplift of some other rows."""


def _columns(customers: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Everyone gets the same columns. Their groups are a profile's: activity level, demographics and purchases."""
    blocks = [
        np.log1p(customers[["recency", "history"]]),
        pd.get_dummies(customers[["zip_code", "channel", "newbie"]]),
        pd.get_dummies(customers[["mens", "womens", "history_segment"]]),
    ]
    return np.hstack(blocks).astype(float), np.repeat(range(3), [block.shape[1] for block in blocks])


def _ours(
    columns: np.ndarray, groups: np.ndarray, arm: np.ndarray, outcomes: np.ndarray, train: np.ndarray
) -> list[dict[str, np.ndarray]]:
    """For each e-mail, everyone's uplift and plain score. As in a run, the score is the first column of the ratio."""
    data, scored, centred = [], [], columns - columns[train].mean(axis=0)
    for email in EMAILS:
        rows = train & np.isin(arm, [email, NO_EMAIL])
        scores = LocalClassifier().fit(centred[rows], outcomes[rows]).predict_proba(centred)[:, 1]
        own = np.column_stack(
            [logit(scores) - np.average(logit(scores[rows]), weights=scores[rows]), columns]
        )
        converters, odds = rows & (outcomes == 1), (arm[rows] == email).sum() / (arm[rows] == NO_EMAIL).sum()
        data.append(
            Converters(own[converters], arm[converters] == email, np.full(converters.sum(), np.log(odds)))
        )
        scored.append((own, scores))
    ratios = fit_ratios(data, np.concatenate([[0], groups + 1]))
    return [
        {"ours": ratio.added(own, scores), "conversion_score": scores}
        for ratio, (own, scores) in zip(ratios, scored, strict=True)
    ]


def _meta(
    learner: Any, base: Any, x: np.ndarray, treated: np.ndarray, y: np.ndarray, new: np.ndarray
) -> np.ndarray:
    model = learner(base)
    model.fit(X=x, treatment=treated.astype(int), y=y, p=np.full(len(y), treated.mean()))
    return model.predict(new, p=np.full(len(new), treated.mean()))[:, 0]


def _forest(depth: int, x: np.ndarray, treated: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    model = UpliftRandomForestClassifier(
        control_name="False", n_estimators=40, max_depth=depth, min_samples_leaf=200, n_jobs=1, random_state=0
    )
    model.fit(x, treatment=treated.astype(str), y=y)
    return model.predict(new)[:, 0]


def _peers() -> dict[str, dict[str, Peer]]:
    boosted = partial(LGBMRegressor, learning_rate=0.05, min_child_samples=200, n_jobs=1, verbose=-1)
    bases = {
        "ridge": Ridge(100),
        "4 leaves": boosted(num_leaves=4, n_estimators=60),
        "8 leaves": boosted(num_leaves=8, n_estimators=120),
    }
    learners = {
        "S": BaseSRegressor,
        "T": BaseTRegressor,
        "X": BaseXRegressor,
        "R": partial(BaseRLearner, cv_n_jobs=1, random_state=0),
    }
    peers: dict[str, dict[str, Peer]] = {
        f"{letter}_learner": {name: partial(_meta, learner, base) for name, base in bases.items()}
        for letter, learner in learners.items()
    }
    del peers["S_learner"]["ridge"]  # it gives everyone one uplift
    return peers | {"uplift_forest": {f"depth {depth}": partial(_forest, depth) for depth in (3, 5)}}


def _qini(uplift: np.ndarray, treated: np.ndarray, outcomes: np.ndarray) -> float:
    """causalml's area between the Qini curve and that of a random order, per 1,000 users. Ties are broken at random."""
    order = np.random.default_rng(0).permutation(len(uplift))
    rows = pd.DataFrame({"y": outcomes, "w": treated.astype(int), "model": uplift}).iloc[order]
    return float(1000 * qini_score(rows.reset_index(drop=True), normalize=False)["model"] / len(rows))


def _difference(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """The mean and its 95% interval. Splits share their customers, so the variance is Nadeau and Bengio's."""
    gaps = ours - theirs
    margin = stats.t.isf(0.025, len(gaps) - 1) * np.sqrt((1 / len(gaps) + 1) * gaps.var(ddof=1))
    return np.round([gaps.mean(), gaps.mean() - margin, gaps.mean() + margin], 3).tolist()


def main(folder: Path, splits: int = 8, outcome: str = "visit") -> dict[str, Any]:
    """FOLDER holds hillstrom.parquet. The outcome is `visit` or `conversion`."""
    logging.getLogger("causalml").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    customers = pd.read_parquet(folder / "hillstrom.parquet")
    (columns, groups), arm, y = (
        _columns(customers),
        customers["segment"].to_numpy(),
        customers[outcome].to_numpy(),
    )
    scores, fixed = defaultdict(list), defaultdict(list)

    def judged(peer: Peer, email: str, train: np.ndarray, test: np.ndarray) -> float:
        uplift = peer(columns[train], arm[train] == email, y[train], columns[test])
        return _qini(uplift, arm[test] == email, y[test])

    for seed in range(splits):
        draws = np.random.default_rng(seed).random(len(customers))
        for email, own in zip(EMAILS, _ours(columns, groups, arm, y, draws < 1 / 2), strict=True):
            train, inner, test = (
                np.isin(arm, [email, NO_EMAIL]) & rows
                for rows in (draws < 1 / 2, draws < 1 / 3, draws >= 1 / 2)
            )
            for name, uplift in own.items():
                scores[name].append(_qini(uplift[test], arm[test] == email, y[test]))
            for name, settings in _peers().items():
                for setting, peer in settings.items():
                    fixed[f"{name}, {setting}"].append(judged(peer, email, train, test))
                tuned = max(
                    settings, key=lambda setting: judged(settings[setting], email, inner, train & ~inner)
                )
                scores[name].append(fixed[f"{name}, {tuned}"][-1])
    lucky, best = (
        max(fixed, key=lambda name: sum(fixed[name])),
        max(_peers(), key=lambda name: sum(scores[name])),
    )
    qini = {name: np.reshape(each, (splits, -1)) for name, each in (scores | {lucky: fixed[lucky]}).items()}
    means = {name: each.mean(axis=1) for name, each in qini.items()}
    return {
        "qini": {
            name: dict(
                zip(["both", *EMAILS], np.round([each.mean(), *each.mean(axis=0)], 3).tolist(), strict=True)
            )
            for name, each in qini.items()
        },
        "best_tuned": best,
        "ours_less_best_tuned": _difference(means["ours"], means[best]),
        "best_in_hindsight": lucky,
        "ours_less_best_in_hindsight": _difference(means["ours"], means[lucky]),
    }
