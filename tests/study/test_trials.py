"""What must not reach a fit is scrambled, and the fit must not notice."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from conv_assets.maths.design import Rows
from conv_assets.maths.family import Family
from conv_assets.maths.folds import Split
from conv_assets.study.cohorts import ALL, Cohort
from conv_assets.study.estimates import BUCKETS
from conv_assets.study.trials import YOUNG, local_trials, pooled_trials

ROWS, FEATURES, FOLD = 900, 30, 0
FAMILY = Family(np.zeros(FEATURES, int), 0, np.full((3, 1), -2.0), np.array([[1.0], [1.0], [-1.0]]))


class PlainView:
    def without_strata(self, weights):
        return weights


def cohort(seed, sign):
    """Feature 0 helps everywhere, feature 1 follows the metadata, and one more is the campaign's own."""
    random = np.random.default_rng(seed)
    matrix = (random.random((ROWS, FEATURES)) < 0.3).astype(np.float32)
    labels = random.logistic(size=ROWS) < matrix[:, [0, 1, 2 + seed]] @ [1.5, 2 * sign, 2] - 2.5
    zeros = np.zeros(ROWS, int)
    split = Split(labels, np.arange(ROWS) % 3, zeros, random.random(ROWS), zeros, zeros)
    rows = Rows.of(sparse.csr_array(matrix), labels)
    return Cohort(str(seed), rows, split, np.arange(ROWS) % BUCKETS, PlainView())


COHORTS = [cohort(seed, sign) for seed, sign in enumerate(FAMILY.metadata[:, 0])]


def aucs(first, others=COHORTS[1:]):
    trials = [
        *local_trials(["naive_bayes"], "logistic", 1, first, FOLD),
        *pooled_trials(FAMILY, 1, [first, *others], [0], FOLD),
    ]
    return {(key.model, key.x): t[0].sum() / t[1].sum() for key, _, t in trials if key.lane is None}


def scrambled(each, rows):
    matrix = each.rows.sparse.toarray()
    matrix[rows] = matrix[rows, ::-1]
    return replace(each, rows=Rows.of(sparse.csr_array(matrix), each.rows.labels))


@pytest.fixture(scope="module")
def found():
    return aucs(COHORTS[0])


def test_each_part_of_the_model_finds_what_was_planted_for_it(found):
    assert found["logistic", 0] == pytest.approx(0.5)
    assert found["logistic", 3] < found["logistic", ALL] > 0.75
    assert 0.55 < found["merge", 0] < found["interaction", 0] - 0.03
    assert min(found["global_local", YOUNG], found["offset", YOUNG]) > found["merge", YOUNG] + 0.03


@pytest.mark.parametrize("x", [0, YOUNG])
def test_a_capped_campaign_gains_nothing_from_its_other_converters(found, x):
    first = COHORTS[0]
    luck = first.training(FOLD, 0)[1]
    spare = np.flatnonzero(first.split.folds != FOLD)[~luck.capped(x).training(FOLD)]
    changed = aucs(scrambled(first, spare))
    assert {k: v for k, v in changed.items() if k[1] <= x} == {k: v for k, v in found.items() if k[1] <= x}
    assert changed["logistic", ALL] < found["logistic", ALL] - 0.03


def test_no_fit_or_tuning_sees_the_test_fold(found):
    held_out = COHORTS[0].split.folds == FOLD
    assert aucs(COHORTS[0], [scrambled(each, held_out) for each in COHORTS[1:]]) == found
    # Were any choice made on the test rows, swapping their labels would not mirror every AUC.
    labels = COHORTS[0].split.labels ^ held_out
    rows, split = replace(COHORTS[0].rows, labels=labels), replace(COHORTS[0].split, labels=labels)
    swapped = aucs(replace(COHORTS[0], rows=rows, split=split))
    assert swapped == pytest.approx({key: 1 - auc for key, auc in found.items()})


def test_draws_take_other_converters_and_respect_the_campaigns_own_cap():
    first = replace(COHORTS[0], split=COHORTS[0].split.capped(20))
    one, two = (first.training(FOLD, draw)[0] for draw in range(2))
    assert one.labels.sum() == two.labels.sum() == 20
    assert (one.sparse[one.labels] != two.sparse[two.labels]).nnz


def test_a_lender_without_converters_to_learn_from_teaches_nothing():
    other = COHORTS[1]
    labels = other.split.labels & (other.split.folds == FOLD)
    other = replace(other, rows=replace(other.rows, labels=labels), split=replace(other.split, labels=labels))
    found = aucs(COHORTS[0], [other, other])
    assert found["merge", 0] == found["interaction", 0] == pytest.approx(0.5)
    assert found["merge", ALL] > 0.7
