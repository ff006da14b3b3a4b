import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from conv_assets.features.text import Tokeniser
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.features import FeatureSettings

AS_OF = 20_000
TAXONOMY = (
    "\ufeffRelational ID System\t\t\tTiered Categories\t\r\n"
    "Unique ID\tParent\tName\tTier 1\tTier 2\r\n"
    "1\t\tOutdoors\tOutdoors\t\r\n"
    "X7\t1\tTents & Hammocks\tOutdoors\tTents & Hammocks\r\n"
    "9\tX7\tRoof Tent Buying and Selling\t\t\r\n"
    "20\t\tFood/Drink\tFood/Drink\t\r\n"
)
OUTDOORS = [
    "outdoors",
    "outdoors > tents & hammocks",
    "outdoors > tents & hammocks > roof tent buying and selling",
]


def words(text, blocked=()):
    return [word for word in Tokeniser(blocked).words([text])[0] if word]


def of(role, features):
    return {name.removeprefix(f"{role}:") for name in features if name.startswith(f"{role}:")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Women\u2019s RUNNING-shoes, 4K!", "women running shoes 4k"),
        ("Cafe\u0301 CAFÉ Straße Bade\u00adwanne İzmir", "café café strasse badewanne izmir"),
        ("Купить ДИВАН — недорого", "купить диван недорого"),
        ("सस्ती उड़ानें", "सस्ती उड़ानें"),
        ("رحلات رخيصة", "رحلات رخيصة"),
        ("便宜机票。\uff49\uff30\uff41\uff44壳", "便宜 宜机 机票 ipad 壳"),
        ("ﾎﾃﾙ予約", "ホテ テル ル予 予約"),
        ("ที่พัก", "ที่พั พัก"),
        ("caf%C3%A9%20bar ❤️ 100%", "café bar 100"),
    ],
)
def test_words_in_any_script(text, expected):
    assert words(text) == expected.split()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("abXYé -,.'", max_size=30), max_size=5))
def test_a_batch_splits_as_a_regular_expression_does(texts):
    assert Tokeniser().words(texts) == [re.findall(r"\w\w+|é", text.lower()) for text in texts]


@pytest.mark.parametrize(
    "contact",
    [
        "Jane.Doe+shop@mail.test",
        "jane.doe%40mail.test",
        "jane.doe%2540mail.test",
        "jané\uff20mail.test",
        "+1 (415) 555-0199",
        "4155550199",
        "06 12 34 56 78",
        "٠٥٠ ١٢٣ ٤٥٦٧",  # noqa: RUF001
        "EA7583CD-A667-48BC-B806-42ECB2B48606",
        "abcdefabcdefab12",
        "ac:de:48:0a:b1:cf",
    ],
)
def test_contact_data_gives_no_feature(features_of, contact):
    url = f"https://jane:secret@shop.test/orders/{contact}/track?who={contact}&q={contact}"
    found = features_of(
        {"text": f"find {contact} order", "url": url}, users=[{"user_id": "u", "note": contact}]
    )
    assert found == {"word::find", "word::order", "site:shop.test", "url:shop", "url:orders", "url:track"}


def test_contact_data_in_other_columns_gives_no_feature(features_of):
    rows = [{"item_id": item} for item in ("a@b.test", "+14155550199", "DEV77", "4006381333931")]
    rows += [{"url": "mailto:jane@mail.test"}, {"category": "jane@mail.test"}, {"text": "dev77"}]
    users = [{"user_id": "u", "device_id": "dev77", "Work Phone": "5550199", "idfa": "abc"}]
    assert features_of(*rows, users=users) == {"item::4006381333931"}


@pytest.mark.parametrize(
    ("term", "text", "left"),
    [
        ("cancer", "Cancer cancers breast_cancer CANCER2024 dancer", "breast 2024 dancer"),
        ("krebs", "Brustkrebs #krebsvorsorge kreis", "kreis"),
        ("gay*", "gaydating nosegay", "nosegay"),
        ("sex", "essex sex sextant", "essex sextant"),
        ("Debt Relief", "debt-relief debt advice debt%20relief", "debt advice"),
        ("pregnan*", "pregnancy pregnant test", "test"),
        ("рак", "РАК практика", "практика"),  # noqa: RUF001
        ("癌", "肺癌治疗", "肺 治疗"),
        ("hiv", "HIV検査", "検査"),
    ],
)
def test_blocked_terms(term, text, left):
    assert words(text, [term]) == left.split()


def test_a_blocked_phrase_is_not_formed_by_skipping_a_letter(features_of):
    assert features_of({"text": "debt a relief"}, blocked_terms=["debt relief"]) == {
        "word::debt",
        "word::relief",
    }


def test_blocked_terms_reach_every_source(features_of):
    found = features_of(
        {"text": "best diabetes meter", "item_id": "diabetes-kit", "category": "health/diabetes/meters"},
        {"url": "https://diabetesforum.test/type/DIABETES?q=diabetes", "kind": "diabetes_quiz"},
        users=[{"user_id": "u", "condition": "Diabetes", "has_diabetes": "yes"}],
        ad_events=[{"user_id": "u", "day": AS_OF - 2, "event": "click", "campaign_id": "c1"}],
        campaigns=[{"campaign_id": "c1", "name": "Diabetes week"}],
        blocked_terms=["diabetes"],
    )
    assert found == {"word::best", "word::meter", "category:health", "url:type"}


@pytest.mark.parametrize(
    ("url", "sites", "url_words"),
    [
        (
            "HTTPS://WWW.Air.test:8080/Cheap-Flights/index.html?utm_source=mail#top",
            "air.test",
            "air cheap flights",
        ),
        (" news.air.test ", "news.air.test air.test", "news air"),
        ("//air.test?x=1&q=red+eye%20deals&page=2", "air.test", "air red eye deals"),
        ("/hotels/%E6%9D%B1%E4%BA%AC", "", "hotels 東京"),
        ("http://xn--bcher-kva.test/#/neu", "bücher.test", "bücher neu"),
        ("air.test/go?to=https://other.test/x", "air.test", "air go"),
    ],
)
def test_a_url_alone_gives_sites_and_words(features_of, url, sites, url_words):
    found = features_of({"url": url})
    assert (of("site", found), of("url", found)) == (set(sites.split()), set(url_words.split()))


def test_activity_on_own_domains_is_left_out_whole(make_profiles):
    urls = ["https://shop.test/thanks", "http://pay.SHOP.test:81", "myshop.test", "a.test/shop.test", None]
    activity = [{"user_id": "u", "day": AS_OF - 1, "url": url, "text": f"t{k}"} for k, url in enumerate(urls)]
    profiles = make_profiles(activity=activity, own_domains=["https://www.Shop.test/"])
    assert of("word:", profiles.features["feature"]) == {"t2", "t3", "t4"}
    assert profiles.users(0)["events"].tolist() == [3]


@pytest.mark.parametrize(
    "given",
    [{"own_domains": ["a.test, b.test"]}, {"own_domains": ["a.test/shop"]}, {"blocked_terms": ["a, b"]}],
)
def test_settings_that_would_match_nothing_are_refused(given):
    with pytest.raises(ValidationError, match="is not"):
        FeatureSettings(**given)


def test_category_paths_need_no_file(features_of):
    found = features_of({"category": "/Home/Garden/Tools"}, {"category": "home>Garden | TV > Audio/Video"})
    assert of("category", found) == {
        "home",
        "home > garden",
        "home > garden > tools",
        "tv",
        "tv > audio/video",
    }


@pytest.fixture
def input_folder(tmp_path):
    folder = tmp_path / "data" / "input"
    folder.mkdir(parents=True)
    return folder


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"category": "9"}, OUTDOORS),
        ({"category": "X7, 20"}, [*OUTDOORS[:2], "food/drink"]),
        ({"category": "Tents & Hammocks"}, OUTDOORS[:2]),
        ({"category": "77"}, ["77"]),
        ({"text": "a cheap hammock"}, OUTDOORS[:2]),
        ({"url": "a.test/roof-tents-buying"}, OUTDOORS),
        ({"text": "selling a roof"}, []),
        ({"text": "tente"}, []),
    ],
)
def test_taxonomy_nodes_come_with_their_ancestors(features_of, input_folder, row, expected):
    (input_folder / "Content Taxonomy 3.1.tsv").write_bytes(TAXONOMY.encode())
    assert of("category", features_of(row)) == set(expected)


def test_a_taxonomy_that_cannot_be_read_is_named(features_of, input_folder):
    with pytest.raises(InputError, match=r"missing\.tsv"):
        features_of(taxonomy="missing.tsv")
    (input_folder / "taxonomy.csv").write_text("id,label\n1,Cars\n")
    with pytest.raises(InputError, match=r"taxonomy\.csv.*Unique ID"):
        features_of()
    assert features_of({"category": "1"}, taxonomy="") == {"category:1"}


def test_demographics_are_binned_unless_they_are_codes(make_profiles):
    users = [
        {
            "user_id": f"u{k}",
            "age": f"{20 + k % 10}.0",
            "income": f"${20_000 + 1000 * k:,}",
            "born": f"{1900 + k}-03-04",
            "zip": str(10_000 + k),
            "children": str(k % 3),
            "band": ["25000-49999", "50000-74999"][k % 2],
            "sex": [" F", "f", None, "M"][k % 4],
        }
        for k in range(80)
    ]
    counts = dict(
        make_profiles(users=users, lasting_columns=["band"]).features[["label", "users"]].to_numpy()
    )

    def column(name):
        return {label.removeprefix(f"{name} is "): n for label, n in counts.items() if label.startswith(name)}

    assert column("age") == {"18 to under 25": 40, "25 to under 35": 40}
    assert column("band") == {"25000-49999": 40, "50000-74999": 40}
    assert column("sex") == {"f": 40, "m": 20}
    assert column("income")["under 30000"] == column("born")["under 1910"] == 10
    assert [len(column(name)) for name in ("income", "born", "zip", "children")] == [8, 8, 80, 3]
