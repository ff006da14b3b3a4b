import math

import pandas as pd
import pytest

from conv_assets.project import tables
from conv_assets.stages import graph


def creative(campaign, name, text=None, url=None):
    return {"campaign_id": campaign, "creative_id": name, "text": text, "landing_url": url}


def page(url, text, title="", identity=None):
    return {"url": url, "status": "ok", "title": title, "text": text, "page": identity or url}


@pytest.fixture
def vectors(make_project):
    return lambda **given: graph.campaign_vectors(make_project(**given)).folder.read_frame(tables.ROWS)


def weights(rows, campaign):
    return dict(rows.loc[rows["campaign_id"] == campaign, ["word", "weight"]].to_numpy())


@pytest.mark.parametrize(("weighting", "own", "common"), [("equal", 1 / 2, 1 / 2), ("shared", 3 / 4, 1 / 4)])
def test_creative_weightings(vectors, weighting, own, common):
    creatives = [creative(c, "1", url=c) for c in "abc"] + [creative(c, "2", "sale") for c in "abc"]
    pages = [page("a", "boots"), page("b", "hats"), page("c", "tents")]
    rows = vectors(creatives=creatives, pages=pages, creative_weighting=weighting)
    assert weights(rows, "a") == pytest.approx({"boots": own, "sale": common})
    assert set(rows.loc[rows["selected"], "word"]) == {"boots", "hats", "tents"}


def test_one_page_orders_its_words_by_count_and_title(vectors):
    rows = vectors(
        creatives=[creative("a", "1", url="p")], pages=[page("p", "the laces, 40 soles, soles", "Boots")]
    )
    assert weights(rows, "a") == pytest.approx(
        {"boots": 1, "soles": 0.5 + 0.5 * math.log(3, 4), "laces": 0.75}
    )


def test_words_are_selected_by_distinct_pages(vectors):
    broad, narrow = (" ".join(f"{stem}{k}" for k in range(n)) for stem, n in (("broad", 50), ("narrow", 400)))
    pages = [
        page("p1", broad),
        page("p2", broad),
        *(page(f"p3?{k}", narrow, identity="p3") for k in range(5)),
    ]
    rows = vectors(creatives=[creative("a", one["url"], url=one["url"]) for one in pages], pages=pages)
    assert set(rows.loc[rows["selected"], "word"]) == set(broad.split())
    assert len(rows) == 300


def test_dead_pages_names_and_campaigns_without_text(vectors):
    given = {
        "creatives": [
            creative("a", "1", "boots", "dead"),
            creative("b", "2", url="dead"),
            creative("d", "3", "the"),
        ],
        "campaigns": [{"campaign_id": "c", "name": "東京旅行"}, {"campaign_id": "b"}],
        "pages": [page("dead", "", "Not found")],
    }
    rows = vectors(**given)
    assert rows[["campaign_id", "word"]].to_numpy().tolist() == [
        ["a", "boots"],
        ["c", "京旅"],
        ["c", "旅行"],
        ["c", "東京"],
    ]
    pd.testing.assert_frame_equal(rows, vectors(**{name: some[::-1] for name, some in given.items()}))
    assert vectors().dtypes.to_dict() == rows.dtypes.to_dict()


def test_blocked_terms_and_contacts_are_left_out(vectors):
    rows = vectors(
        creatives=[creative("a", "1", "Diabetes care", "p")],
        campaigns=[{"campaign_id": "a", "name": "diabetes_strips"}],
        pages=[page("p", "meters: sales@clinic.test, +1 (415) 555-0199", "DIABETES")],
        blocked_terms=["diabetes"],
    )
    assert set(rows["word"]) == {"care", "strips", "meters"}
