"""Damaged files, as a power cut or a slip of the hand leaves them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from conv_assets.ingest import read_table
from conv_assets.project.basics.errors import InputError
from conv_assets.publishing import History, publish, roll_back, withdraw_opt_outs
from tests.operations.helpers import KEY, build_results, members, opt_out, shown

LIST = f"output/audiences/{KEY}/audience.csv"


def stored(project, number):
    (run,) = (run for run in History.read(project).runs if run.number == number)
    return Path(run.artifacts[f"audience/{KEY}"].folder.path)


def test_an_emptied_list_is_restored_and_never_published(published, first_week, second_week):
    (published.data / LIST).write_text("")
    publish(published, force=True)
    assert shown(published.data) == shown(second_week)
    for damaged in (
        [published.data / LIST, stored(published, 2) / LIST],
        [stored(published, 2) / "rows.parquet"],
    ):
        for path in damaged:
            path.write_text("")
        roll_back(published, 2)
        assert shown(published.data) == shown(second_week)
    (stored(published, 1) / LIST).write_text("")
    roll_back(published)
    assert shown(published.data) == shown(first_week)


def test_what_cannot_be_mended_leaves_service_until_it_is_built_again(published, second_week):
    upload = LIST.replace("audience.csv", "google.csv")
    for path in (published.data, stored(published, 1), stored(published, 2)):
        (path / upload).write_text("Email,Phone\n")
    with pytest.raises(InputError, match=f"audience/{KEY} is damaged"):
        roll_back(published)
    withdraw_opt_outs(published)
    assert LIST.removeprefix("output/") not in shown(published.data)
    assert published.store.drop_damaged(published.engine.local) == [f"audience/{KEY}"]
    build_results(published)
    publish(published)
    assert members(published.data) == members(second_week)


@pytest.mark.parametrize(
    "pattern", ["history/index.json", "history/2-*.json", "opt_outs/current.json", "ledgers/refusals.parquet"]
)
def test_opt_outs_leave_though_a_record_is_empty(published, pattern):
    before = members(published.data)
    (path,) = (published.data / "store").glob(pattern)
    path.write_text("")
    opt_out(published, before[:1])
    withdraw_opt_outs(published)
    assert members(published.data) == before[1:]
    assert json.loads((published.data / "store/history/index.json").read_text())["in_service"] == 2
    assert [run.number for run in History.read(published).runs] == [1, 2]


def test_a_run_builds_again_whatever_the_input_can_give(published, second_week, command):
    shutil.rmtree(published.data / "store/activity_weeks")
    (published.data / "store/campaign_vectors/current.json").write_text("")
    for path in published.data.glob(f"store/merge_model/{KEY}/*/*"):
        path.write_text("")
    assert command(published, "run") == 0
    assert members(published.data) == members(second_week)
    assert command(published, "score", "--model", "merge", "--out", published.data / "s.parquet") == 0


@pytest.mark.skipif(os.name != "posix", reason="tells files by their inode")
def test_whatever_a_commit_names_is_on_the_disk_before_it(ready, monkeypatch):
    synced, before_commit, replace = set(), {}, Path.replace

    def commit(draft, target):
        before_commit[str(target)] = set(synced)
        return replace(draft, target)

    monkeypatch.setattr(os, "fsync", lambda handle: synced.add(os.fstat(handle).st_ino))
    monkeypatch.setattr(Path, "replace", commit)
    (ready.data / "store/campaigns/current.json").unlink()
    table = Path(read_table(ready, "campaigns").folder.path)
    publish(ready)
    for record, folder in (
        (table.parent / "current.json", table),
        (ready.data / "store/history/index.json", ready.data / "output"),
    ):
        assert {path.stat().st_ino for path in [record, folder, *folder.rglob("*")]} <= before_commit[
            str(record)
        ]
        assert record.parent.stat().st_ino in synced
