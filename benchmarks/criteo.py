"""Test log loss on real impressions from Criteo: ours against tuned Vowpal Wabbit and scikit-learn.

FOLDER holds train.csv.gz and test.csv.gz: a click label, then integer-coded fields, without header or times.
Every contender tunes on the last 30% of the training rows, refits on all, and is scored on the test rows.
Ours runs with default settings; the order of the rows stands in for time, as ten days.
"""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from vowpalwabbit import Workspace

from benchmarks._measure import timed
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.response.learning import learn
from conv_assets.response.sample import LabelledRows, hash_fields

Scorer = Callable[..., np.ndarray]


def losses(scores: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    return np.logaddexp(0, np.where(rows[0], -scores, scores))


def ours(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, Any]:
    def fields(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        table = pa.Table.from_pandas(rows.drop(columns=0).rename(columns=str))
        return hash_fields(table, ["campaign_id", *table.column_names])

    days = np.arange(len(train)) * 10 // len(train)
    model = learn(LabelledRows.of(fields(train), train[0].to_numpy(bool), days), ResponseSettings()).model
    return model.scores(fields(test)), {"features": len(model.features)}


def scikit_learn(train: pd.DataFrame, test: pd.DataFrame, c: float, rarest: int) -> np.ndarray:
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=rarest)
    model = make_pipeline(encoder, LogisticRegression(C=c, max_iter=1000))
    return model.fit(train.drop(columns=0), train[0]).decision_function(test.drop(columns=0))


def vowpal_wabbit(train: pd.DataFrame, test: pd.DataFrame, options: str) -> np.ndarray:
    def lines(rows: pd.DataFrame) -> list[str]:
        cells = rows.to_numpy().tolist()
        return [f"{2 * y - 1} |f " + " ".join(f"{i}={v}" for i, v in enumerate(x)) for y, *x in cells]

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train").write_text("\n".join(lines(train)) + "\n")
        files = f"-d {scratch}/train --cache_file {scratch}/cache -f {scratch}/model --predict_only_model"
        Workspace(f"--quiet --loss_function logistic -b 20 --holdout_off {files} {options}").finish()
        model = Workspace(f"--quiet -t -i {scratch}/model --predict_only_model")
        return np.array([model.predict(line) for line in lines(test)])


def tuned(scorer: Scorer, grid: list[tuple[Any, ...]]) -> Callable[..., tuple[np.ndarray, Any]]:
    def run(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, Any]:
        earlier, later = train[: len(train) * 7 // 10], train[len(train) * 7 // 10 :]
        best = min(grid, key=lambda options: losses(scorer(earlier, later, *options), later).mean())
        return scorer(train, test, *best), best

    return run


def main(folder: Path) -> dict[str, Any]:
    train, test = (pd.read_csv(folder / f"{name}.csv.gz", header=None) for name in ("train", "test"))
    online = itertools.product((0.02, 0.05, 0.1, 0.2, 0.5), (1, 2, 4), (0, 1e-5))
    options = [f"-l {rate} --passes {passes} --l2 {l2}" for rate, passes, l2 in online]
    options += [f"--bfgs --passes 50 --l2 {l2}" for l2 in (5, 10, 20, 40, 80)]
    options += [f"--ftrl --ftrl_alpha {alpha} --ftrl_beta 1" for alpha in (0.03, 0.06, 0.12)]
    contenders = {
        "ours": ours,
        "vowpal_wabbit": tuned(vowpal_wabbit, [(each,) for each in options]),
        "scikit_learn": tuned(scikit_learn, list(itertools.product((0.012, 0.025, 0.05, 0.1, 0.2), (1, 5)))),
    }
    results, own = {}, None
    for name, contender in contenders.items():
        (scores, choice), seconds = timed(contender, train, test)
        loss = losses(scores, test)
        own = loss if own is None else own
        results[name] = {
            "log_loss": round(loss.mean(), 5),
            "above_ours": round((loss - own).mean(), 5),
            "standard_error": round((loss - own).std() / len(loss) ** 0.5, 5),
            "calibration": round(expit(scores).sum() / test[0].sum(), 3),
            "seconds_with_tuning": round(seconds, 1),
            "choice": choice,
        }
    return results
