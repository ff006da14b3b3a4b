"""The trees' share in the blend follows the later days only as far as they have converters."""

import numpy as np

from conv_assets.maths.blending import SHARES, Votes, tree_shares


def votes_for_trees(converters_per_fold):
    """Return votes in which the trees alone have an AUC 0.015 above that of the linear model."""
    won = converters_per_fold * (0.7 + 0.015 * SHARES)
    return Votes(won=np.tile(won, (3, 1)), converters=np.full(3, converters_per_fold))


def test_few_converters_hardly_move_the_share_and_many_decide_it():
    typical = tree_shares([], 400)[-1]
    assert 0.4 < typical < tree_shares([votes_for_trees(7)], 400)[-1] < typical + 0.05
    assert tree_shares([votes_for_trees(700)], 400)[-1] == 1


def test_trees_that_learned_from_few_converters_count_little():
    assert tree_shares([], 10)[-1] < 0.1
