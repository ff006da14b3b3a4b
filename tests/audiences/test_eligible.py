"""`max_probability`, the column `eligible` of the scores, and where a list's members rank."""

import numpy as np
import pytest

from conv_assets.stages import graph


def test_the_eligible_are_those_whom_the_largest_audience_lists(desk, rankings, caplog):
    scores = rankings[0].set_index("user_id")["score"]
    limit = scores.iloc[50]
    desk.set_cells(audience_max_probability=[repr(float(limit))], audience_control_share=[None, 0.3])
    first, *_ = audiences = desk.build_all(share=1, holdout_share=0.1)
    assert desk.facts(first).left_out["above_max_probability"] == (scores > limit).sum() > 40
    assert desk.facts(first).eligible == (scores <= limit).sum()
    assert desk.table(first)["score"].max() <= limit

    listed = {
        campaign.id: set(desk.ids(audience))
        for campaign, audience in zip(desk.campaigns, audiences, strict=True)
    }
    for model in (None, "most_active"):
        rows = desk.scores(model)
        assert rows[rows["eligible"]].groupby("campaign_id")["user_id"].agg(set).to_dict() == listed

    (desk.project.store.root / "activity").remove()
    assert desk.scores()["eligible"].isna().all() and "eligible is blank" in caplog.text


def test_members_reaches_are_their_ranks_by_score(desk, rankings):
    desk.configure(count=100, objective="value")
    (audience,) = graph.audience(desk.project, desk.campaigns[:1])
    ranks = rankings[0].set_index("user_id")["rank"][desk.ids(audience)] / len(rankings[0])
    expected = np.quantile(ranks, np.linspace(0.025, 0.975, 20), method="nearest")
    assert desk.facts(audience).member_reaches == pytest.approx(expected, abs=0.003)
