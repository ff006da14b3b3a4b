"""Each solver against the optimum that scikit-learn finds on explicit features."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import SVC, LinearSVC

from conv_assets.maths.bayes import fit_bayes, presence
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.dual import fit_dual
from conv_assets.maths.family import Family
from conv_assets.maths.lasso import fit_lasso, smallest_cost
from conv_assets.maths.losses import LOSSES
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import Prior
from conv_assets.maths.products import leading_directions
from conv_assets.maths.solvers import fit_l1, fit_l2, l1_value, l2_value
from conv_assets.project.engine import Threads
from tests.maths.problems import expanded, losses, random_campaigns

FREE = 300.0  # a column this large is as good as unpenalised
VARIANCES = {
    "merge": {"shared": 0.7},
    "interaction": {"shared": 0.7, "interaction": 0.3, "filtered": np.arange(0, 43, 2)},
    "global_local": {
        "shared": 0.7,
        "interaction": 0.3,
        "filtered": np.arange(0, 43, 2),
        "own": np.linspace(0.1, 2, 43),
        "campaign": np.array([1, 0.5, 2]),
    },
}


def reference(loss, penalty, cost=1.0):
    if loss == "logistic" and penalty == "l2":
        return LogisticRegression(C=cost, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    options = {"C": cost, "fit_intercept": False, "tol": 1e-7, "max_iter": 20_000, "random_state": 0}
    if loss == "logistic":
        return LogisticRegression(l1_ratio=1, solver="liblinear", **options)
    return LinearSVC(penalty=penalty, dual=False, **options)


@pytest.mark.parametrize("model", VARIANCES)
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_pooled_fit_reaches_the_optimum_of_expanded_features(model, loss, penalty):
    campaigns, metadata = random_campaigns()
    design, prior = Design.of(campaigns), Prior.of(43, metadata, **VARIANCES[model])
    weight = np.random.default_rng(1).choice([0, 0.5, 2], len(design.labels))
    objective = Objective(design, prior, weight, LOSSES[loss])
    point = (fit_l2 if penalty == "l2" else fit_l1)(objective)

    x = np.hstack([expanded(campaigns, prior), FREE * np.eye(3)[design.row_campaign]])
    peer = reference(loss, penalty).fit(x, design.labels, sample_weight=weight)
    theta, scores = peer.coef_[0, :-3], peer.decision_function(x)
    best = weight @ losses(loss, np.where(design.labels, scores, -scores))
    best += theta @ theta / 2 if penalty == "l2" else np.abs(theta).sum()
    assert (l2_value if penalty == "l2" else l1_value)(point) == pytest.approx(best, rel=2e-5)
    ours = objective.scores(point.theta) + point.intercepts[design.row_campaign]
    assert ours[weight > 0] == pytest.approx(scores[weight > 0], abs=0.01 if penalty == "l2" else 0.1)


@pytest.mark.parametrize("model", VARIANCES)
@pytest.mark.parametrize("l1", [False, True])
def test_pooled_hinge_reaches_the_optimum_of_an_independent_solver(model, l1):
    """LIBSVM under L2, and a linear programme under L1."""
    campaigns, metadata = random_campaigns(sizes=(60, 40, 80))
    design, prior = Design.of(campaigns), Prior.of(43, metadata, **VARIANCES[model])
    weight = np.random.default_rng(1).choice([0, 0.5, 2], len(design.labels))
    objective = Objective(design, prior, weight, LOSSES["hinge"])
    point = Family(np.zeros(43), 3, np.zeros(3), metadata, LOSSES["hinge"], l1).solve(objective)

    x, own, sign = expanded(campaigns, prior), np.eye(3)[design.row_campaign], 2.0 * design.labels - 1

    def value(theta, scores):
        return weight @ losses("hinge", sign * scores) + (np.abs(theta).sum() if l1 else theta @ theta / 2)

    if l1:
        margins = np.hstack([sign[:, None] * np.hstack([x, -x, own, -own]), np.eye(len(x))])
        best = linprog(np.r_[np.ones(2 * x.shape[1]), np.zeros(6), weight], -margins, -np.ones(len(x))).fun
    else:
        wide, used = np.hstack([x, 10 * own]), weight > 0
        peer = SVC(kernel="linear", tol=1e-5).fit(wide[used], design.labels[used], weight[used])
        best = value(peer.coef_[0, :-3], peer.decision_function(wide))
    ours = value(point.theta, objective.scores(point.theta) + own @ point.intercepts)
    assert ours == pytest.approx(best, rel=4e-3 if l1 else 3e-4)


def test_a_campaign_refitted_against_the_global_part_gets_its_joint_weights():
    campaigns, metadata = random_campaigns()
    variances = VARIANCES["global_local"]
    joint = Objective(Design.of(campaigns), Prior.of(43, metadata, **variances), np.ones(440))
    theta = fit_l2(joint).theta
    offset = campaigns[2].scores(joint.global_part(theta).weights(metadata[2]))
    prior = Prior.of(43, metadata[2:], own=variances["own"], campaign=2)
    alone = Objective(Design.of(campaigns[2:]), prior, np.ones(200), offset=offset)
    own = alone.own_matrix(fit_l2(alone).theta).toarray()[0]
    assert own == pytest.approx(joint.own_matrix(theta).toarray()[2], abs=2e-3)


def test_a_design_of_some_rows_is_that_of_those_rows_loaded_afresh():
    campaigns, metadata = random_campaigns()
    kept = [np.arange(len(rows.labels)) % step == 1 for rows, step in zip(campaigns, (40, 1, 3), strict=True)]
    whole, prior = Design.of(campaigns), Prior.of(43, metadata, **VARIANCES["global_local"])
    fewer, fresh = whole.only(np.concatenate(kept)), Design.of(list(map(Rows.take, campaigns, kept)))
    assert len(fewer.columns) < len(whole.columns)
    np.testing.assert_equal(vars(fewer.pieces[0]), vars(fresh.pieces[0]))
    masked, narrow = Objective(whole, prior, np.concatenate(kept)), Objective(fewer, prior, fewer.weights)
    own = fit_l2(masked).theta[masked.global_size :][whole.places(fewer)]
    assert fit_l2(narrow).theta[narrow.global_size :] == pytest.approx(own, abs=2e-3)


@pytest.mark.parametrize(("shape", "rank"), [((300, 200), 5), ((4, 50), 4), ((1, 3), 1)])
def test_leading_directions_are_the_right_singular_vectors(shape, rank):
    random = np.random.default_rng(0)
    factors = random.normal(size=(shape[0], rank)) * 2.0 ** np.arange(rank)
    matrix = factors @ random.normal(size=(rank, shape[1])) + 0.1 * random.normal(size=shape)
    found = leading_directions(sparse.csr_array(matrix), rank, 4)
    assert np.abs(np.linalg.svd(matrix)[2][:rank] @ found) == pytest.approx(np.eye(rank), abs=1e-3)


def test_threads_do_not_change_the_fit():
    campaigns, metadata = random_campaigns(sizes=(14_000, 14_000, 14_000))
    prior = Prior.of(43, metadata, **VARIANCES["global_local"])
    designs = [Design.of(campaigns, Threads(workers)) for workers in (1, 3)]
    one, three = (fit_l2(Objective(design, prior, np.ones(42_000))).theta for design in designs)
    assert len(designs[1].pieces) == 3
    assert np.array_equal(one, three)


def test_a_campaign_with_one_class_teaches_nothing():
    campaigns, metadata = random_campaigns()
    campaigns[2].labels[:] = False
    with_it = fit_l2(Objective(Design.of(campaigns), Prior.of(43, metadata, shared=1), np.ones(440)))
    without = fit_l2(Objective(Design.of(campaigns[:2]), Prior.of(43, metadata[:2], shared=1), np.ones(240)))
    assert with_it.theta == pytest.approx(without.theta, abs=1e-5)


def local_value(loss, matrix, labels, weights, intercept, cost, penalty="l2"):
    scores = matrix @ weights + intercept
    size = weights @ weights / 2 if penalty == "l2" else np.abs(weights).sum()
    return size + cost * losses(loss, np.where(labels, scores, -scores)).sum()


@pytest.fixture
def local_rows():
    (rows,), _ = random_campaigns(sizes=(400,), dense=0)
    return rows.sparse, rows.labels


@pytest.mark.parametrize("loss", LOSSES)
def test_local_l2_lanes_reach_the_optimum(loss, local_rows):
    matrix, labels = local_rows
    costs, rows = np.logspace(-2.5, 1, 8), np.arange(100, 400)
    weights, intercepts = fit_dual(matrix, labels, rows, LOSSES[loss], costs, tolerance=1e-6)
    x, y = matrix[rows].toarray().astype(float), labels[rows]
    for lane, cost in enumerate(costs):
        if loss == "hinge":
            peer = SVC(kernel="linear", C=cost, tol=1e-7).fit(x, y)
            best = local_value(loss, x, y, peer.coef_[0], peer.intercept_[0], cost)
        else:
            found = reference(loss, "l2", cost).fit(np.c_[x, np.full(len(y), FREE)], y).coef_[0]
            best = local_value(loss, x, y, found[:-1], FREE * found[-1], cost)
        ours = local_value(loss, x, y, weights[:, lane], intercepts[lane], cost)
        assert ours == pytest.approx(best, rel=1e-4)


def test_local_l1_path_reaches_the_optimum(local_rows):
    matrix, labels = local_rows
    costs = smallest_cost(matrix, labels) * np.array([0.99, 1.1, 3, 30])
    weights, intercepts = fit_lasso(matrix, labels, costs, tolerance=1e-8)
    assert not weights[:, 0].any() and weights[:, 1].any()
    x = np.c_[matrix.toarray(), np.full(len(labels), FREE)]
    for step, cost in enumerate(costs):
        found = reference("logistic", "l1", cost).fit(x, labels).coef_[0]
        best = local_value("logistic", matrix, labels, found[:-1], FREE * found[-1], cost, "l1")
        ours = local_value("logistic", matrix, labels, weights[:, step], intercepts[step], cost, "l1")
        assert ours == pytest.approx(best, rel=1e-5)


def test_naive_bayes_is_bernoulli_bayes_with_pseudo_users_who_hold_the_average_profile(local_rows):
    matrix, labels = local_rows
    weights, intercepts = fit_bayes(matrix, labels, np.array([3.0]))
    held = presence(matrix).toarray()
    padded = np.vstack([held, held.mean(axis=0), held.mean(axis=0)])
    peer = BernoulliNB(alpha=1e-10, binarize=None, class_prior=[1 - labels.mean(), labels.mean()])
    peer.fit(padded, [*labels, False, True], sample_weight=[*np.ones(len(labels)), 3, 3])
    assert held @ weights[:, 0] + intercepts[0] == pytest.approx(
        np.diff(peer.predict_joint_log_proba(held))[:, 0], abs=1e-3
    )
