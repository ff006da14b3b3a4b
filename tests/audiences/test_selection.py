import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from conv_assets.audiences import write_scores
from conv_assets.audiences.selection import ranking, scoring
from conv_assets.ingest import read_table
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import uniform
from conv_assets.project.engine import Threads
from conv_assets.stages import graph
from conv_assets.training.scoring import Model


def rebuilt(desk, campaigns):
    (desk.project.store.root / "audience").remove()
    return [desk.files(each) for each in graph.audience(desk.project, campaigns)]


def test_an_audience_is_the_best_share_of_those_not_left_out(desk):
    scores, events = desk.scores(), desk.read("ad_events")
    opted_out = set(desk.read("opt_outs")["user_id"])
    machines = set(desk.read("activity")["user_id"].value_counts().index[:2])  # the simulation has two
    for campaign, audience in zip(desk.campaigns, graph.audience(desk.project, desk.campaigns), strict=True):
        own = events[(events["campaign_id"] == campaign.id) & (events["event"] == "conversion")]
        everyone = scores[scores["campaign_id"] == campaign.id]
        eligible = everyone[~everyone["user_id"].isin(opted_out | machines | set(own["user_id"]))]
        best, rows = eligible.nlargest(round(0.05 * len(eligible)), "score"), desk.table(audience)
        assert (
            rows[["user_id", "score"]].to_numpy().tolist() == best[["user_id", "score"]].to_numpy().tolist()
        )
        assert rows["rank"].tolist() == list(range(1, len(best) + 1))
        assert desk.facts(audience).eligible == len(eligible)
        assert desk.facts(audience).left_out == {
            "opted_out": len(opted_out),
            "converted": len(set(own["user_id"]) - opted_out),
            "machine_like": len(machines - opted_out),
        }
        assert desk.facts(audience).eligible_mean_score == pytest.approx(eligible["score"].mean(), rel=1e-5)
        assert desk.facts(audience).expected_conversions == pytest.approx(best["score"].sum())
        assert list(desk.files(audience)) == ["audience.csv"]


class Copying(Threads):
    """Like a cluster, it hands each piece a copy."""

    def map(self, function, *columns):
        return (
            pickle.loads(pickle.dumps(function))(*pickle.loads(pickle.dumps(row)))
            for row in zip(*columns, strict=True)
        )


def test_files_do_not_depend_on_shards_engine_margin_or_the_other_campaigns(desk, monkeypatch):
    desk.configure(destinations=["google", "meta", "xandr"], control_share=0.2, holdout_share=0.1)
    whole = rebuilt(desk, desk.campaigns[:3])
    desk.cut_into_shards(monkeypatch)
    assert rebuilt(desk, desk.campaigns[2:3]) == whole[2:3]
    monkeypatch.setattr(ranking, "_MARGIN_DEVIATIONS", 0)  # some shards now keep too few
    monkeypatch.setattr(scoring, "_BLOCK_USERS", 400)
    desk.project = replace(desk.project, engine=Copying())
    assert rebuilt(desk, desk.campaigns[:3]) == whole
    assert not (desk.project.store.root / "scratch").files()


def test_ties_are_broken_by_hash_across_shards(desk, ranked, monkeypatch):
    desk.cut_into_shards(monkeypatch)
    monkeypatch.setattr(Model, "_logits", lambda self, users, *_: np.full(len(users), -2.0))
    assert desk.ids(desk.build(count=40)) == sorted(ranked, key=lambda user: uniform([user], "rank")[0])[:40]


def test_sizes(desk, rankings):
    everyone = rankings[0]
    bar = everyone["score"][299]
    for settings, size in [
        ({"count": 10**7}, len(everyone)),
        ({"min_probability": bar}, 300),
        ({"min_probability": bar, "count": 7}, 7),
        ({"share": 1e-9}, 1),
        ({"min_probability": 1, "destinations": ["google", "xandr"], "control_share": 0.1}, 0),
    ]:
        assert desk.ids(desk.build(**settings)) == everyone["user_id"][:size].tolist()


def test_a_campaigns_own_size_replaces_the_general_one(desk):
    cells = {
        "audience_count": ["400", None],
        "audience_share": [None, "10%"],
        "audience_destinations": ["Meta; xandr", "none"],
    }
    desk.replace(
        "campaigns", pd.DataFrame({"campaign_id": [each.id for each in desk.campaigns[:2]], **cells})
    )
    desk.configure(share=0.01, destinations=["google"])
    first, second, third = graph.audience(desk.project, desk.campaigns[:3])
    sizes = [400, round(0.1 * desk.facts(second).eligible), round(0.01 * desk.facts(third).eligible)]
    assert [desk.facts(each).rows for each in (first, second, third)] == sizes
    assert [list(desk.facts(each).uploads) for each in (first, second, third)] == [
        ["meta", "xandr"],
        [],
        ["google"],
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"audience_share": "5"}, "audience_share"),
        ({"audience_destinations": "tiktok"}, "audience_destinations"),
        ({"audience_destinations": "xandr", "audience_xandr_segment": "12.0"}, "share the Xandr segment 12,"),
        ({"audience_holdout_share": "5%"}, "audience_holdout_share is the same for all"),
        ({"audience_most_profitable": "yes", "audience_margin": "30%"}, "has no cost_per_user"),
    ],
)
def test_bad_overrides_are_named(desk, cells, message):
    desk.replace("campaigns", {"campaign_id": [each.id for each in desk.campaigns], **cells})
    with pytest.raises(InputError, match=message):
        desk.build()


def test_the_control_group_is_stable_and_ranks_among_the_audience(desk, ranked):
    held = set(desk.ids(desk.build(share=1, control_share=0.2), "control.csv"))
    assert len(held) / len(ranked) == pytest.approx(0.2, abs=0.03)
    audience = desk.build(count=100, control_share=0.2)
    members = [user for user in ranked if user not in held][:100]
    assert desk.ids(audience) == members
    assert desk.ids(audience, "control.csv") == [u for u in ranked[: ranked.index(members[-1])] if u in held]


def test_scores_cover_every_campaign_and_user_but_the_opt_outs(desk, monkeypatch):
    desk.cut_into_shards(monkeypatch)
    served = desk.scores()
    users = set(desk.read("users")["user_id"]) | set(desk.read("activity")["user_id"])
    users -= set(desk.read("opt_outs")["user_id"])
    assert (
        len(served.drop_duplicates(["user_id", "campaign_id"]))
        == len(served)
        == len(users) * len(desk.campaigns)
    )
    pd.testing.assert_frame_equal(desk.scores(name="new/scores.csv"), served, check_exact=True)
    assert not np.allclose(desk.scores("local")["score"], served["score"])
    activity = desk.read("activity").drop_duplicates()
    days = activity["timestamp"].dt.floor("D")
    counts = activity.loc[days > days.max() - pd.Timedelta(days=56), "user_id"].value_counts()
    active = desk.scores("most_active")
    assert active["score"].tolist() == counts.reindex(active["user_id"], fill_value=0).tolist()


def test_a_failed_score_file_leaves_the_old_one(desk):
    out = desk.project.data / "out" / "scores.csv"
    out.parent.mkdir()
    out.write_text("old")
    (desk.project.store.root / "pooled_fit").remove()
    for path, model, message in [
        (out, "best", "most_active"),
        (out.with_suffix(".xlsx"), None, r"\.parquet or \.csv"),
        (desk.project.data / "input" / "users.csv", None, "inside the input folder"),
        (out / "below.csv", None, "could not be written"),
        (out, None, "has not been built"),
    ]:
        with pytest.raises(InputError, match=message):
            write_scores(desk.project, path, model)
    assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


def test_repeat_keeps_converters_and_an_audience_without_it_says_why_it_is_empty(desk, ranked, caplog):
    events = desk.read("ad_events")
    bought = events.query("event == 'conversion' and campaign_id == @desk.key")
    pd.concat([bought[:1].assign(user_id=user) for user in ranked]).to_parquet(
        desk.project.data / "input/ad_events/more.parquet"
    )
    read_table(desk.project, "ad_events")
    empty = desk.build(share=1)
    assert desk.facts(empty).rows == 0
    assert "set repeat = true" in desk.facts(empty).warning in caplog.text

    desk.replace("campaigns", {"campaign_id": [desk.key], "repeat": ["true"], "horizon_days": ["7"]})
    audience = desk.build(share=1)
    assert set(desk.ids(audience)) == {*ranked, *bought["user_id"]} - set(desk.read("opt_outs")["user_id"])
    assert (desk.facts(audience).left_out["converted"], desk.facts(audience).warning) == (0, None)
    assert "within 7 days" in desk.facts(audience).score_means

    since = desk.facts(audience).as_of - 7
    previous = desk.a_week_old(desk.keep(audience, "previous"))
    anew = pd.concat([bought, pd.read_parquet(desk.project.data / "input/ad_events/more.parquet")])
    anew = set(anew.loc[anew["timestamp"].dt.date >= day_date(since), "user_id"]) & set(desk.ids(audience))
    result = desk.facts(desk.build(previous, share=1)).last_week.audience
    assert (result.users, result.converters) == (desk.facts(audience).rows, len(anew))
