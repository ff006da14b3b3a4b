import lightgbm
import numpy as np
import pytest

from conv_assets.maths.blending import Votes, tree_shares
from conv_assets.maths.folds import Split
from conv_assets.maths.ranking import Pairs
from conv_assets.maths.trees import Trees


def test_stored_trees_score_as_lightgbm_does_and_their_contributions_add_up():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 4)).round(1).astype(np.float32)
    labels = random.random(2000) < 0.1 + 0.5 * (x[:, 0] * x[:, 1] > 0)
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, labels), 20
    )
    trees = Trees.of(booster)
    assert trees.scores(x) == pytest.approx(booster.predict(x, raw_score=True), abs=1e-6)
    added = trees.contributions(x)
    assert added.sum(axis=1) + trees.base == pytest.approx(trees.scores(x), abs=1e-6)
    assert np.abs(added[:, :2]).mean() > 2 * np.abs(added[:, 2:]).mean()


def test_trees_learn_nothing_that_the_offsets_explain():
    random = np.random.default_rng(0)
    week = random.integers(2, size=4000)
    labels, offsets = random.random(4000) < np.array([0.1, 0.5])[week], np.log([1 / 9, 1])[week]
    x = week[:, None].astype(np.float32)
    assert np.ptp(Trees.fit(x, labels, np.ones(4000), offsets, np.zeros(1, bool)).scores(x)) < 0.2
    assert np.ptp(Trees.fit(x, labels, np.ones(4000), 0 * offsets, np.zeros(1, bool)).scores(x)) > 1.8


@pytest.mark.parametrize(("linear", "trees", "share"), [(1, 0, 0), (0, 1, 1), (1, 1, 0.5)])
def test_the_blend_follows_what_the_later_days_show(linear, trees, share):
    random, count = np.random.default_rng(0), 6000
    labels, zeros = random.random(count) < 0.2, np.zeros(count, int)
    split = Split(labels, np.arange(count) % 3, zeros, random.random(count), zeros, zeros)
    scores = [signal * labels + random.normal(size=count) for signal in (linear, trees)]
    assert tree_shares([Votes.of(split, *scores, 1.0)]) == pytest.approx([share] * 4, abs=0.1)
    assert tree_shares([]) == [0] * 4


def test_a_user_who_is_an_example_many_times_is_one_source_of_error():
    random = np.random.default_rng(0)
    labels, scores = random.random(2000) < 0.3, random.random(2000)
    once = Pairs(labels, np.zeros(2000)).mean_and_variance(scores)
    weeks, users = np.repeat(range(4), 2000), np.tile(range(2000), 4)
    again = Pairs(np.tile(labels, 4), weeks, users=users).mean_and_variance(np.tile(scores, 4))
    assert again == pytest.approx(once, rel=0.01)
