from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import INTERACTION, OWN, SHARED, Family, Scales, balanced
from conv_assets.maths.filtering import interaction_scores
from conv_assets.maths.folds import EARLY, Split
from conv_assets.maths.local import GRIDS, LocalFit, best_of, fit_local
from conv_assets.maths.objective import Point
from conv_assets.maths.pooled import Pool, PooledFit
from conv_assets.maths.tuning import TuningSample, TuningTrial, tune

FEATURES, CAMPAIGNS, ROWS = 30, 12, 600


def split_of(labels):
    zeros = np.zeros(len(labels), int)
    return Split(labels, np.arange(len(labels)) % 3, zeros, np.linspace(0, 1, len(labels)), zeros, zeros)


def network(shared=0.0, by_metadata=0.0, own=0.0):
    """Campaigns whose true weights have these three deviations."""
    random = np.random.default_rng(0)
    metadata = random.normal(size=(CAMPAIGNS, 2)) / 2**0.5
    weights = shared * random.normal(size=FEATURES) + own * random.normal(size=(CAMPAIGNS, FEATURES))
    weights += by_metadata * metadata @ random.normal(size=(2, FEATURES))
    campaigns = []
    for each in weights:
        held = (random.random((ROWS, FEATURES)) < 0.2).astype(np.float32)
        campaigns.append(
            Rows.of(sparse.csr_array(held), random.logistic(size=ROWS) < (held - 0.2) @ each - 1.5)
        )
    return Family(np.zeros(FEATURES, int), 0, np.full((3, 1), np.log(0.05)), metadata), campaigns


def sample_of(campaigns):
    kept = np.flatnonzero(np.arange(ROWS) % 3)
    return TuningSample.of(
        0,
        Design.of([rows.take(kept) for rows in campaigns]),
        [split_of(rows.labels).take(kept) for rows in campaigns],
    )


@pytest.mark.parametrize(("part", "truth"), [(SHARED, "shared"), (INTERACTION, "by_metadata"), (OWN, "own")])
def test_tuning_puts_the_variance_where_it_is(part, truth):
    family, campaigns = network(**{truth: 0.7})
    variances = np.exp(tune(family, "global_local", sample_of(campaigns)).by_group[:, 0])
    assert 0.15 < variances[part] < 1.2
    assert np.delete(variances, part).max() < variances[part] / 5


def test_slopes_are_the_derivatives_of_the_validation_loss(monkeypatch):
    monkeypatch.setattr("conv_assets.maths.tuning._TOLERANCE", 1e-10)
    family, campaigns = network(0.5, 0.5, 0.5)
    sample = sample_of(campaigns)
    trial = TuningTrial(family, "global_local", sample.design, sample.in_fold(1), sample.in_fold(2))

    def loss(by_group=0.0, by_campaign=0.0):
        scales = Scales(family.typical + by_group, np.zeros(CAMPAIGNS) + by_campaign)
        validation = family.objective("global_local", sample.design, scales, trial.validation, trial.filtered)
        training = family.objective("global_local", sample.design, scales, trial.training, trial.filtered)
        return Point(validation, family.solve(training, tolerance=1e-10).theta).loss

    slopes = trial.slopes(Scales(family.typical, np.zeros(CAMPAIGNS)))
    numeric = [(loss(step) - loss(-step)) / 0.2 for step in 0.1 * np.eye(3)[:, :, None]]
    assert slopes.by_group[:, 0] == pytest.approx(numeric, rel=0.15, abs=0.5)
    step = 0.1 * np.eye(CAMPAIGNS)[4]
    assert slopes.by_campaign[4] == pytest.approx((loss(0, step) - loss(0, -step)) / 0.2, abs=0.3)


@pytest.mark.parametrize("single_scale", [False, True])
def test_a_folds_labels_never_reach_the_models_that_are_reported_on_it(single_scale):
    family, campaigns = network(0.5, 0.5, 0.5)
    family = replace(family, filter_size=10, single_scale=single_scale)
    flipped = [replace(rows, labels=rows.labels ^ (np.arange(ROWS) % 3 == 0)) for rows in campaigns]
    one, other = (
        Pool(family, each.__getitem__, [split_of(rows.labels) for rows in each]).fit(["global_local"])[
            "global_local"
        ]
        for each in (campaigns, flipped)
    )
    weights = [[fit.part.weights(family.metadata[0]) for fit in fits] for fits in (one, other)]
    assert weights[0][0] == pytest.approx(weights[1][0], abs=1e-6)
    assert weights[0][1] != pytest.approx(weights[1][1], abs=0.01)
    assert one[0].inner_auc == pytest.approx(other[0].inner_auc)


@pytest.mark.parametrize("algorithm", GRIDS)
def test_local_models_learn_without_the_fold_they_are_reported_on(algorithm):
    rows = network(own=1)[1][0]
    split = split_of(rows.labels)
    flipped = replace(split, labels=rows.labels ^ (split.folds == 0))
    one, other = (fit_local(algorithm, rows.sparse, each).scores for each in (split, flipped))
    assert split.pairs().auc(split.held_out(one)) > 0.7
    assert np.array_equal(one[:, 0], other[:, 0])
    assert not np.array_equal(one[:, 1], other[:, 1])


@pytest.mark.parametrize(("converters", "winner"), [(25, "logistic"), (2500, "naive_bayes")])
def test_a_lead_that_few_converters_could_give_by_luck_does_not_change_the_algorithm(converters, winner):
    fits = [
        LocalFit(name, np.zeros(1), np.zeros(1), np.zeros((1, 4)), np.full(4, auc), np.zeros(8), 1.0)
        for name, auc in {"logistic": 0.60, "naive_bayes": 0.65}.items()
    ]
    assert best_of(fits, converters).algorithm == winner


def test_merged_campaigns_weigh_the_same_in_each_class():
    campaigns = [
        Rows.of(sparse.csr_array((n, 1)), np.arange(n) < k) for n, k in [(10, 2), (500, 100), (9, 0)]
    ]
    design = Design.of(campaigns)
    totals = design.class_totals(balanced(design, np.ones(519, bool)))
    assert totals == pytest.approx(np.array([[1, 1], [1, 1], [0, 0]]) * stats.hmean([2, 100]))


def test_the_default_filter_is_a_g_test_that_ignores_base_rates():
    held = np.zeros((400, 2), np.float32)
    held[::2, 0] = held[:40, 1] = 1  # the first feature is neutral
    labels = [np.arange(400) < 40, np.arange(400) >= 240]
    labels[1][:4] = True
    design = Design.of([Rows.of(sparse.csr_array(held), each) for each in labels])
    deviance, kl = (interaction_scores(design, np.ones(800, bool), method) for method in ("deviance", "kl"))
    expected = 44 * np.array([40, 164]) / 204
    assert deviance == pytest.approx(
        [0, stats.power_divergence([40, 4], expected, lambda_=0).statistic], abs=1e-3
    )
    rates, overall = (np.array([20, 82]) + 2 * 0.255) / 202, 0.255
    assert kl[0] == pytest.approx((rates * np.log(rates / overall)).sum(), rel=1e-4)


def test_one_tuning_for_all_fits_sees_no_row_that_is_reported_on():
    """Eleven campaigns are reported on their last third of rows, and the first on folds of its users."""
    family, campaigns = network(0.5, 0.5, 0.5)
    days = np.arange(ROWS) // 200

    def scales(flipped):
        changed = [replace(rows, labels=rows.labels ^ flipped(c)) for c, rows in enumerate(campaigns)]
        splits = [
            replace(split_of(rows.labels), days=days, known_days=days, test_day=2, withheld=c > 0)
            for c, rows in enumerate(changed)
        ]
        tuned = Pool(family, changed.__getitem__, splits).tune(["global_local"])
        return np.array([tuned["global_local", fit][0].by_group for fit in range(5)])

    plain = scales(lambda c: False)
    assert np.allclose(plain, plain[0]) and not np.allclose(plain[0], family.typical, atol=0.5)
    assert scales(lambda c: (days == 2) | (c == 0)) == pytest.approx(plain, abs=1e-3)
    assert scales(lambda c: days == 1) != pytest.approx(plain, abs=0.1)


def test_a_cold_start_sees_neither_its_campaign_nor_any_row_that_the_campaign_is_reported_on():
    """Eleven campaigns are reported on their last third of rows, and the first on folds of its users."""
    family, campaigns = network(0.5, 0.5, 0.5)
    days, folds = np.arange(ROWS) // 200, split_of(campaigns[0].labels).folds
    fits = [PooledFit(None, Scales(family.typical, np.zeros(CAMPAIGNS)), None)] * 5

    def weights(flipped, campaign, fit):
        changed = [replace(rows, labels=rows.labels ^ flipped(c)) for c, rows in enumerate(campaigns)]
        splits = [
            replace(split_of(rows.labels), days=days, known_days=days, test_day=2, withheld=c > 0)
            for c, rows in enumerate(changed)
        ]
        pool = Pool(family, changed.__getitem__, splits)
        parts = dict(pool.without_campaigns("global_local", fits))
        return parts[pool.groups[campaign], fit].weights(family.metadata[campaign])

    for campaign, fit, reported in [(5, EARLY, days == 2), (0, 1, folds == 1)]:
        plain = weights(lambda c: False, campaign, fit)
        unseen = weights(lambda c, own=campaign, rows=reported: rows | (c == own), campaign, fit)
        assert unseen == pytest.approx(plain, abs=0.01)
        assert weights(lambda c, rows=reported: ~rows, campaign, fit) != pytest.approx(plain, abs=0.1)
