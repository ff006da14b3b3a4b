"""`lookup` and `erase`."""

import json
import shutil

import pandas as pd
import pytest

from conv_assets import publishing
from conv_assets.project import Project
from conv_assets.project.digests import DigestKey
from tests.operations.helpers import members
from tests.operations.traces import files_naming
from tests.operations.write_sample import SAMPLE

ANN = ["ann-id", "ann-cookie", "ann@shop.example"]


@pytest.fixture
def served(shop):
    """Ann has a cookie of her own, and once signed in on Bob's tablet."""
    shop.set('destinations = ["google", "xandr"]\nholdout_share = 0.01')
    shop.put(
        "users",
        "user_id email phone",
        [("ann-id", "Ann@shop.example", "+14155550100"), ("bob", "bob@shop.example", "")],
    )
    shop.week(0, [(None, "ann-cookie"), ("bob", "tablet")])
    shop.run()
    shop.week(1, [("ann-id", "ann-cookie"), ("ann-id", "tablet")], conversions=["ann-id"])
    shop.run()
    return shop


def test_lookup_writes_out_one_person_under_all_their_ids_also_after_an_opt_out(served, command, capsys):
    served.put("opt_outs", "user_id", ["ann-id"])
    assert command(served.project, "lookup", "ann-cookie") == 0
    before = json.loads(capsys.readouterr().out)
    assert before["ids"] == ["ann-cookie", "ann-id"] and len(before["activity"]) == 3
    assert before["users"][0]["email"] == "Ann@shop.example"
    assert [row["user_id"] for row in before["profiles"]] == ["ann-id"]
    assert {(row["run"], row["list"]) for row in before["audiences"]} == {
        (1, "audience/boots"),
        (1, "audience/tents"),
        (2, "audience/tents"),
    }
    assert {row["campaign_id"] for row in before["conversions"]} == {"boots"}
    assert "bob" not in json.dumps(before)

    publishing.withdraw_opt_outs(served.project)
    assert command(served.project, "lookup", "ANN@shop.example", "--out", served.data / "ann.json") == 0
    after = json.loads((served.data / "ann.json").read_text())
    assert after["activity"] == before["activity"] and {row["kind"] for row in after["refusals"]} == {
        "opted_out"
    }
    assert "Nothing is held" in command(served.project, "lookup", "nobody")


def test_an_erased_person_is_in_no_file_and_stays_out(served, command, capsys):
    assert len(files_naming(served.data, ANN)) > 20
    assert command(served.project, "erase", "ann@shop.example") == 0
    said = capsys.readouterr().out
    assert all(
        text in said
        for text in ("users.csv: 1", "activity/1.csv: 2", "ad_events/1.csv: 1", "ann-cookie,boots:-1")
    )
    assert files_naming(served.data, ANN) == []

    # She comes back on a new cookie, and with a new account that has her phone.
    served.week(2, [("ann-id", "new-cookie"), (None, "new-cookie"), "new-account", "bob"])
    served.put("users/more", "user_id phone", [("new-account", "+1 415 555 0100")])
    assert list(served.run()) == ["bob"]
    assert files_naming(served.data, ANN) == []
    publishing.roll_back(served.project, 1)
    assert list(served.groups()) == ["bob"]
    assert files_naming(served.data, ANN) == []
    assert "cannot be taken back" in command(served.project, "opt-in", "ann-id")
    assert command(served.project, "erase", "ann-id") == 0


def test_erase_fails_for_a_name_that_it_does_not_know_or_that_several_people_hold(shop, command):
    device = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
    shop.week(0, ["ann", "bob", "cy"])
    shop.put(
        "users",
        "user_id email device_id",
        [("ann", "a@shop.example", device), ("bob", "b@shop.example", device)],
    )
    shop.run()
    assert "several people hold" in command(shop.project, "erase", device)
    assert "Nothing is held on 'ANN'" in command(shop.project, "erase", "ANN", "cy")
    assert sorted(shop.groups()) == ["ann", "bob"]


def test_the_ledgers_hold_digests_that_differ_from_folder_to_folder(served, tmp_path_factory):
    served.put("opt_outs", "user_id", ["bob@shop.example"])
    publishing.withdraw_opt_outs(served.project)
    assert files_naming(served.data / "store/ledgers", [*ANN, "bob", "bob@shop.example", "tablet"]) == []
    with publishing.exclusive(other := Project.open(tmp_path_factory.mktemp("other"))):
        assert (
            DigestKey.read(other).digests(ANN).tolist()
            != DigestKey.read(served.project).digests(ANN).tolist()
        )


def test_ledgers_without_their_key_stop_every_command(served, command):
    for path in (served.data / "store/ledgers").glob("key*.json"):
        path.unlink()
    assert "key.json is lost" in command(served.project, "withdraw")


def scores(project, command):
    out = project.data.parent / "scores.parquet"
    assert command(project, "score", "--out", out) == 0
    return pd.read_parquet(out)


@pytest.mark.slow
def test_a_whole_folder_scores_runs_and_rolls_back_without_the_erased(published_folder, tmp_path, command):
    project = Project.open(shutil.copytree(published_folder, tmp_path / "data"))
    users = pd.read_parquet(project.data / "input/users.parquet").dropna(subset="email").set_index("user_id")
    user = next(user for user in members(project.data) if user in users.index)
    names, before = [user, users.at[user, "email"].strip()], scores(project, command)
    others = before[before["user_id"] != user].reset_index(drop=True)

    assert command(project, "erase", user) == 0
    assert files_naming(project.data, names) == []
    pd.testing.assert_frame_equal(scores(project, command), others)
    for words in ("run", "rollback"):
        assert command(project, words) == 0
        assert files_naming(project.data, names) == []
    pd.testing.assert_frame_equal(scores(project, command), others)


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_an_earlier_release_can_be_erased_from(tmp_path, command, version):
    shutil.unpack_archive(
        SAMPLE.with_name(f"format_{version}.tar.xz"), data := tmp_path / "data", filter="data"
    )
    (data / "scores.parquet").unlink()
    user, before = members(data)[0], scores(project := Project.open(data), command)
    assert "has no table activity" in command(project, "erase", user)
    assert files_naming(data, [user]) == []
    pd.testing.assert_frame_equal(
        scores(project, command), before[before["user_id"] != user].reset_index(drop=True)
    )
