"""The trees' share in the blend follows the later days only as far as they have converters."""

import numpy as np

from conv_assets.maths.blending import SHARES, Votes, tree_shares, typical_share


def votes_for_trees(converters_per_fold):
    """Return votes in which the trees alone have an AUC 0.015 above that of the linear model."""
    won = converters_per_fold * (0.7 + 0.015 * SHARES)
    return Votes(won=np.tile(won, (3, 1)), converters=np.full(3, converters_per_fold))


def test_few_converters_hardly_move_the_share_and_many_decide_it():
    assert tree_shares([], 0.5) == [0.5] * 4
    assert 0.5 < tree_shares([votes_for_trees(7)], 0.5)[-1] < 0.55
    assert tree_shares([votes_for_trees(700)], 0.5)[-1] == 1


def test_trees_count_by_the_converters_of_all_campaigns_together():
    assert typical_share(10, mean_trust=0.5) < 0.1
    assert 0.25 < 0.5 * typical_share(500, mean_trust=0.5) < 0.5
