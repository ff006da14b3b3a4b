import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import check_estimator

from conv_assets.estimators import GlobalLocalClassifier, LocalClassifier

RANDOM = np.random.default_rng(0)
HELD, CAMPAIGN = RANDOM.random((3000, 15)) < 0.3, RANDOM.integers(8, size=3000)
TRUTH = 0.1 + 0.2 * HELD[:, 2] + 0.4 * HELD[np.arange(3000), CAMPAIGN % 2]
X, Y = sparse.csr_array(HELD.astype(float)), RANDOM.random(3000) < TRUTH
NAMES = np.array(list("abcdefgh"))


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
@pytest.mark.parametrize("estimator", [LocalClassifier(), GlobalLocalClassifier()])
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize("algorithm", ["logistic", "hinge", "naive_bayes"])
def test_a_local_model_in_a_pipeline_ranks_as_scikit_learns_and_is_calibrated(algorithm):
    ours = make_pipeline(MaxAbsScaler(), LocalClassifier(algorithm))
    peer = LogisticRegressionCV(Cs=4, cv=3, l1_ratios=(0,), use_legacy_attributes=False, scoring="roc_auc")
    aucs = [cross_val_score(model, X, Y, scoring="roc_auc", cv=2).mean() for model in (ours, peer)]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.05 if algorithm == "hinge" else 0.01)
    assert ours.fit(X, Y).predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), rel=1e-3)


def test_a_campaign_never_seen_is_ranked_by_its_metadata():
    seen, metadata = CAMPAIGN < 7, pd.DataFrame({"odd": np.arange(8) % 2}, NAMES)
    aucs = []
    for given in (metadata, None):
        model = GlobalLocalClassifier(metadata=given).fit(X[seen], Y[seen], NAMES[CAMPAIGN[seen]])
        aucs.append(roc_auc_score(Y[~seen], model.decision_function(X[~seen], NAMES[CAMPAIGN[~seen]])))
    assert aucs[0] > roc_auc_score(Y[~seen], TRUTH[~seen]) - 0.03 and aucs[0] > aucs[1] + 0.03
    with pytest.raises(ValueError, match="fitted with campaigns"):
        model.predict(X)


def test_a_column_of_campaigns_is_no_feature():
    with_column = sparse.hstack([X, CAMPAIGN[:, None]], "csr")
    by_column = GlobalLocalClassifier(campaign_column=-1).fit(with_column, Y).predict_proba(with_column)
    by_argument = GlobalLocalClassifier().fit(X, Y, CAMPAIGN).predict_proba(X, CAMPAIGN)
    assert by_column == pytest.approx(by_argument, abs=1e-3)
    assert np.abs(by_column[:, 1] - TRUTH).mean() < 0.06


def test_the_hinge_loss_ranks_about_as_well_and_gives_no_probabilities():
    model = GlobalLocalClassifier(loss="hinge").fit(X[::2], Y[::2], CAMPAIGN[::2])
    scores = model.decision_function(X[1::2], CAMPAIGN[1::2])
    assert roc_auc_score(Y[1::2], scores) > roc_auc_score(Y[1::2], TRUTH[1::2]) - 0.06
    assert not hasattr(model, "predict_proba")
