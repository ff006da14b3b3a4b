"""Which values of `users` a profile holds, and on which days."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.features import profiles as profiles_module
from conv_assets.features import stage
from conv_assets.features.profiles import Profiles
from conv_assets.ingest import check_input
from conv_assets.project import Project
from conv_assets.project.basics.days import day_number
from conv_assets.stages import build, read_input
from tests.features.conftest import AS_OF


def demographics(profiles, user_ids, day):
    """For each user, the set of `column=value` in their profile on this day."""
    snapshot, names = profiles.at(user_ids, day), profiles.features["feature"].to_numpy()
    rows = np.split(names[snapshot.counts.indices], snapshot.counts.indptr[1:-1])
    return [{name.partition(":")[2] for name in row if name.startswith("demographic:")} for row in rows]


def day(text):
    return day_number(pd.Timestamp(text).date())


def write_input(folder, files, settings=""):
    files = {
        "activity.csv": "user_id,timestamp,item_id\na,2025-01-01,x\nb,2025-01-01,x\nb,2025-03-31,y\n",
        "campaigns.csv": "campaign_id,goal_item\nc,y\n",
    } | files
    for name, content in files.items():
        (path := folder / "input" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    (folder / "settings.toml").write_text(f"[features]\nmin_users = 1\n{settings}")
    return Project.open(folder)


def profiles_of(project):
    read_input(project)
    build(project, ["user_profiles"])
    return Profiles.open(project)


def test_a_dated_value_counts_from_the_day_after_its_date_until_the_next_row(tmp_path):
    files = {
        "users/tiers.csv": "user_id,valid_from,tier,replaced_on\n"
        "a,2025-01-10,silver,2025-02-10\na,2025-02-10 09:00,gold,\na,2025-03-10,,\na,2025-06-01,platinum,\n",
        "users/moves.csv": "user_id,valid_from,city\na,2025-01-20,Graz\n",
        "users/export.csv": "user_id,gender,city,tier,total_spent\na,f,Linz,platinum,900\n",
    }
    profiles = profiles_of(write_input(tmp_path, files))
    expected = {
        "2025-01-10": {"city=linz"},
        "2025-01-11": {"city=linz", "tier=silver"},
        "2025-02-10": {"city=graz", "tier=silver"},
        "2025-02-11": {"city=graz", "tier=gold"},
        "2025-03-11": {"city=graz"},
        "2025-04-01": {"city=graz"},
    }
    for cut_off, values in expected.items():
        assert demographics(profiles, ["a"], day(cut_off)) == [{"gender=f", *values}], cut_off
    assert not profiles.features["feature"].str.contains("platinum").any()


def test_a_linked_row_counts_once_both_it_and_the_link_are_known(tmp_path):
    files = {
        "users.csv": "user_id,valid_from,tier\ncookie,2025-01-10,silver\ncookie,2025-03-01,gold\n",
        "identities.csv": "user_id,other_id,timestamp\na,cookie,2025-02-01 10:00\n",
    }
    profiles = profiles_of(write_input(tmp_path, files))
    person = next(user for user in profiles.users(0)["user_id"] if user != "b")
    assert person == "a"
    found = [
        demographics(profiles, ["a"], day(cut_off))[0]
        for cut_off in ("2025-02-01", "2025-03-01", "2025-03-02")
    ]
    assert found == [set(), {"tier=silver"}, {"tier=gold"}]


def test_a_dated_row_makes_nobody_an_example_before_its_date(tmp_path):
    files = {
        "users.csv": "user_id,valid_from,tier\nlate,2025-02-10,gold\n",
        "ad_events.csv": "user_id,timestamp,event,campaign_id\nlate,2025-01-05,view,c\n",
    }
    users = profiles_of(write_input(tmp_path, files)).users(0).set_index("user_id")
    assert users.loc["late", "known_from"] == day("2025-02-11")


def test_only_lasting_and_declared_columns_are_read_undated_and_check_names_the_rest(tmp_path):
    files = {
        "users.csv": "user_id,Billing Country,Age Group,state,Shoe Size,Total Orders,account_age,First Name,consent\n"
        "a,DE,young,enabled,41,3,2,Ann,yes\nb,AT,old,invited,43,1,5,Bo,yes\n"
    }
    project = write_input(tmp_path, files, 'lasting_columns = ["Shoe Size", "hat_size"]')
    assert demographics(profiles_of(project), ["a"], day("2025-02-01")) == [
        {"billing_country=de", "age_group=young", "shoe_size=41"}
    ]
    report = check_input(project)
    [note] = report.passed_over
    assert "audience_only: account_age, state, total_orders." in note and "lasting_columns" in note
    [warning] = [finding for finding in report.findings if finding.name == "lasting_columns_exist"]
    assert not warning.passed and "hat_size" in warning.message


@pytest.mark.parametrize(
    ("values", "is_read"),
    [
        (["NY", "CA"], True),
        (["Ohio", "Utah", "Iowa", "Texas", "Maine", "Idaho", "New York", "Nevada", "Oregon"], True),
        (["VIP", "NEW"], False),
        ([str(number) for number in range(20)], False),
    ],
)
def test_state_is_lasting_only_if_it_holds_places(make_profiles, values, is_read):
    users = [{"user_id": f"u{k}", "state": value} for k, value in enumerate(values)]
    assert len(make_profiles(users=users).features) == (len(values) if is_read else 0)


def test_a_user_with_only_unread_columns_can_still_be_listed(make_profiles):
    profiles = make_profiles(users=[{"user_id": "u", "tier": "gold"}])
    assert profiles.users(0)["user_id"].tolist() == ["u"] and profiles.features.empty


def filled_by_outcome(of_converters, of_others, blank=None):
    """1,000 users, of whom the first 200 convert. Three in four of those with a value live in the north."""
    random, ids = np.random.default_rng(0), [f"u{k}" for k in range(1000)]
    is_filled = random.random(1000) < np.where(np.arange(1000) < 200, of_converters, of_others)
    regions = np.where(is_filled, np.where(random.random(1000) < 0.75, "north", "south"), blank)
    tables = {
        "activity": [{"user_id": user, "day": AS_OF - 20} for user in ids],
        "ad_events": [
            {"user_id": user, "day": AS_OF - 3, "event": "conversion", "campaign_id": "c0"}
            for user in ids[:200]
        ],
        "users": [{"user_id": user, "region": region} for user, region in zip(ids, regions, strict=True)],
    }
    return tables, ids, regions


def test_a_column_that_is_filled_alike_is_read_as_it_is(make_profiles):
    tables, ids, regions = filled_by_outcome(0.6, 0.6)
    found = demographics(make_profiles(**tables), ids, AS_OF - 7)
    assert found == [{f"region={region}"} if region else set() for region in regions]


@pytest.mark.parametrize("blank", [None, "unknown"])
def test_a_column_that_converters_fill_more_often_has_its_blanks_imputed(make_profiles, blank):
    tables, ids, regions = filled_by_outcome(0.75, 0.55, blank)
    profiles = make_profiles(**tables)
    found = np.array([value for [value] in demographics(profiles, ids, AS_OF - 7)])
    is_own = regions != blank
    assert found[is_own].tolist() == [f"region={region}" for region in regions[is_own]]
    assert (found[~is_own] == "region=north").mean() == pytest.approx(0.75, abs=0.07)
    assert set(profiles.features.query("source == 'demographic'")["label"]) == {
        f"region is {region} (known or imputed)" for region in ("north", "south")
    }


def test_imputed_values_do_not_depend_on_the_shards(make_profiles, monkeypatch):
    tables, ids, _ = filled_by_outcome(0.75, 0.55)
    whole = demographics(make_profiles(**tables), ids, AS_OF)
    monkeypatch.setattr(stage, "SHARD_TOKENS", 1000)
    monkeypatch.setattr(profiles_module, "_CACHED_SHARDS", 0)
    sharded = make_profiles(folder="sharded", **tables)
    assert sharded.shards > 3 and demographics(sharded, ids, AS_OF) == whole


@pytest.mark.parametrize("share_data", ["true", "false"])
def test_a_column_that_only_converters_have_is_not_read(make_profiles, share_data):
    tables, _, _ = filled_by_outcome(1, 0)
    profiles = make_profiles(**tables, campaigns=[{"campaign_id": "c0", "share_data": share_data}])
    assert "demographic" not in profiles.facts.features_by_source
    assert profiles.facts.unread_columns == ["region"]


def test_the_demos_demographics_are_features_as_they_are(trained_folder):
    profiles = Profiles.open(Project.open(trained_folder))
    features = profiles.features.query("source == 'demographic'")["feature"]
    assert set(features.str.extract(":(.*)=")[0]) == {"age", "gender", "region"}
    assert not profiles.facts.imputed_columns and not profiles.facts.rows_reveal_converters
