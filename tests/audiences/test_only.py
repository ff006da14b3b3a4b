import pandas as pd
import pytest

from conv_assets.audiences import check_overrides
from conv_assets.project.basics.errors import InputError
from conv_assets.targeting.conditions import parse


def understood(text):
    return [(each.column, each.sign, *each.values) for each in parse(text)]


@pytest.mark.parametrize(
    "text",
    [
        "country = DE, AT; tier = gold",
        "country=DE,AT;tier=gold;",
        " Country : DE | AT \r\nTier: gold ",
        "country = DE; AT; tier = gold",
        "country = DE, AT, tier = gold",
        "country = DE, AT and tier = gold",
        "country = DE or AT AND tier == 'gold'",
        'country in ("DE", "AT") && tier is gold',
        "country = [\u201cDE\u201d, \u201cAT\u201d];\u00a0tier\u00a0=\u00a0gold",
        "country = DE; tier = gold; country = AT",
        '"country = DE, AT; tier = gold"',
    ],
)
def test_conditions_as_people_type_them(text):
    assert understood(text) == [("country", "=", "DE", "AT"), ("tier", "=", "gold")]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("country = Trinidad and Tobago, Chad", [("country", "=", "Trinidad and Tobago", "Chad")]),
        (
            'country = "Korea, Republic of", Côte d\'Ivoire',
            [("country", "=", "Korea, Republic of", "Côte d'Ivoire")],
        ),
        ("state = CA, OR, IN, WA", [("state", "=", "CA", "OR", "IN", "WA")]),
        ("country = DE, IS", [("country", "=", "DE", "IS")]),
        ("stage = new, Logged in", [("stage", "=", "new", "Logged in")]),
        ("Loyalty Tier <> none, age ≥ 18", [("loyalty tier", "!=", "none"), ("age", ">=", "18")]),
        ("logged in = yes", [("logged in", "=", "yes")]),
        ("country not in (US)", [("country", "!=", "US")]),
        ("All", []),
    ],
)
def test_values_that_look_like_syntax(text, meaning):
    assert understood(text) == meaning


@pytest.mark.parametrize(
    "text", ["DE, AT", "country =", "country = DE or tier = gold", "age > 1,000", "age > old"]
)
def test_what_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match=r"cannot be read|no value|one number"):
        parse(text)


def test_only_matching_users_are_listed_and_a_slip_is_named(desk, ranked):
    users = pd.DataFrame({"user_id": ranked[:1200], "Country": ["DE", "at ", "US", None] * 300})
    desk.replace("users", users.assign(age=[17.0, 18.0, 40.0] * 400))
    desk.set_cells(audience_only=["country = de, AT; AGE >= 18", "country != US", "age = 18."])
    first, second, third, fourth, *_ = desk.build_all(share=0.5)
    wanted = [user for k, user in enumerate(ranked[:1200]) if k % 4 < 2 and k % 3]
    assert desk.ids(first) == wanted[: len(wanted) // 2]
    assert desk.facts(first).only == "country = de, AT; age >= 18"
    assert {ranked.index(user) % 4 for user in desk.ids(second)} == {0, 1}
    assert {ranked.index(user) % 3 for user in desk.ids(third)} == {1}
    assert ["not_in_audience_only" in desk.facts(each).left_out for each in (third, fourth)] == [True, False]

    for text, message in {
        "contry = DE": "settings.toml: audience.only: users has no column 'contry'. Did you mean country",
        "country = DE, Austria": "no user has country = 'Austria'. Values that users have: .*'US'",
        "country != USA": "no user has country = 'USA'",
        "age > 40": "no user has age > '40'",
        "email = a@shop.example": "email tells who a user is",
    }.items():
        desk.configure(only=text)
        with pytest.raises(InputError, match=message):
            check_overrides(desk.project, desk.campaigns)
