import re

import pandas as pd
import pytest
from markupsafe import Markup

from conv_assets.audiences.track_record import TRACK_RECORD
from conv_assets.publishing import publish, roll_back
from conv_assets.report.results import read_results
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.operations.conftest import first_week, published, second_week, unpublished_week
from tests.operations.helpers import build_all, build_results, copy_of, with_settings

__all__ = ["first_week", "published", "second_week", "unpublished_week"]


def test_promises_and_what_the_ads_added_are_told_as_the_tables_have_them(second_week):
    html, promised, added = (
        (second_week / "output/report.html").read_text(encoding="utf-8"),
        pd.read_csv(second_week / "output/promised.csv").query("days > 0"),
        pd.read_csv(second_week / "output/incrementality.csv").fillna({"campaign_id": "total"}),
    )
    text = {
        key: Markup(inner.replace("<", " <")).striptags()
        for key, inner in re.findall(r'<section[^>]* id="(?:c-)?([\w-]+)"(.*?)</section>', html, re.S)
    }
    assert len(promised) >= 4 and len(added) >= 5
    for row in promised.itertuples():
        found = re.search(
            rf"{row.as_of} 7 of 28 days (\d+) (\S+) "
            rf"{row.promised_low}.{row.promised_high} so far, of (\S+) (\d+)",
            text[row.campaign_id],
        )
        shown = pd.Series(found.groups(), dtype=float)
        assert (shown - [row.users, row.promised_so_far, row.promised, row.delivered]).abs().max() <= 0.5
    for row in added.itertuples():
        assert row.summary in text[row.campaign_id.replace("total", "together")]


def test_a_campaign_that_was_never_shown_has_no_promise_to_judge(second_week):
    promised = pd.read_csv(second_week / "output/promised.csv")
    assert promised.loc[~promised["shown"], "campaign_id"].tolist() == ["flights-05"]


def test_each_published_week_joins_the_track_record_and_a_rollback_takes_it_out(published):
    table = pd.read_csv(published.data / "output/recommendations.csv", index_col="campaign_id")
    (alone,) = read_results(published, [read_roster(published).campaigns["insurance-02"]])
    assert alone.pooled.weeks == 2 and alone.pooled.has_peers
    assert alone.own_lift == pytest.approx(table.at["insurance-02", "lift"])
    assert table["expected_conversions"].between(table["expected_low"], table["expected_high"]).all()
    stored = published.store.get("report").id
    assert graph.report(published).id == stored

    days = sorted(set(TRACK_RECORD.rows(published)["as_of"]))
    roll_back(published)
    assert len(days) == 2 and set(TRACK_RECORD.rows(published)["as_of"]) == {days[0]}
    roll_back(published, 2)
    assert sorted(set(TRACK_RECORD.rows(published)["as_of"])) == days


@pytest.mark.slow
def test_a_holdout_counts_only_those_listed_and_gives_no_likeliest_figure_early(first_week, tmp_path, show):
    project = with_settings(copy_of(first_week, tmp_path / "data"), "holdout_share = 0.2\ncount = 17\n")
    for build in (build_results, build_all):
        build(project)
        publish(project)
    page = show((project.data / "output/report.html").read_text(encoding="utf-8"))
    text = page.inner_text("#c-cards-04")
    assert "17 users open to the ads" in text and "too early" in text
    assert "most likely" not in text + page.inner_text("#together")
