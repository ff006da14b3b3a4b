import ast
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from conv_assets.project.basics.errors import InputError
from conv_assets.project.engine import Threads
from conv_assets.project.store import Folder, Store


@pytest.fixture(params=["file", "memory"])
def store(request, tmp_path):
    return Store(Folder.at(f"{request.param}://{tmp_path}/store"))


def build(store, text, name="thing/one", **options):
    def write(folder):
        folder.write_bytes("file", text.encode())
        return {"length": len(text)}

    return store.build(name, write, **{"params": text} | options)


def test_an_artifact_is_rebuilt_only_when_its_inputs_or_parameters_change(store):
    source = build(store, "a", "source")
    first = build(store, "one", inputs=[source])
    assert build(store, "ignored", inputs=[source], params="one") == first == store.get("thing/one")
    second = build(store, "two", inputs=[build(store, "b", "source")], params="one")
    assert second.folder.read_bytes("file") == b"two"
    assert not first.folder.exists("file")


def test_a_failed_build_leaves_the_artifact_and_nothing_else(store):
    def fail(folder):
        folder.write_bytes("part", b"x")
        raise OSError

    first, files = build(store, "one"), store.root.files()
    for name in ("thing/one", "thing/new"):
        with pytest.raises(OSError):
            store.build(name, fail)
    assert store.get("thing/one") == first
    assert store.root.files() == files


def test_a_held_version_outlives_its_artifact_until_it_is_let_go(store):
    store.hold(first := build(store, "one"))
    build(store, "two")
    store.keep_only("thing", [])
    assert store.find("thing/one") is None
    store.hold_only("thing/one", [first.folder.name])
    assert first.folder.read_bytes("file") == b"one"
    store.hold_only("thing/one", [])
    assert store.root.files() == []


def test_arrays_come_back_as_they_were_without_the_parser_that_threads_break(store, monkeypatch):
    arrays = {
        "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "strided": np.arange(9)[::2],
        "empty": np.zeros((4, 0)),
        "flags": np.array([True, False]),
        "text": np.array("größe"),
        "records": np.array([(1, 0.5, True)], [("position", np.int32), ("score", float), ("last", bool)]),
    }
    store.root.write_arrays("arrays", arrays)
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = store.root.read_arrays("arrays")
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
        assert found[name].flags.writeable
    assert list(store.root.read_arrays("arrays", ["flags"])) == ["flags"]


def test_a_newer_format_is_refused_and_left_alone(store):
    folder = build(store, "one").folder
    pointer = json.dumps({"format_version": 99, "written_by": "9.0"})
    store.root.write_bytes("thing/one/current.json", pointer.encode())
    with pytest.raises(InputError, match=r"format version 99, written by conv-assets 9\.0.*upgrade"):
        build(store, "two")
    assert folder.exists("file")


def overlapping(store, meanwhile, params="slow"):
    """Build an artifact of two files, and run `meanwhile` on another thread between writing them."""

    def write(folder):
        folder.write_bytes("first", b"1")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(meanwhile).result()
        folder.write_bytes("second", b"2")
        return {}

    return store.build("thing/one", write, params=params, code="1")


def test_overlapping_builds_leave_a_whole_artifact(store):
    slow = overlapping(store, lambda: build(store, "quick"))
    assert store.get("thing/one") == slow
    assert slow.folder.files() == ["first", "second"]
    assert (store.root / "thing/one").children() == sorted([slow.folder.name, "current.json"])


def test_overlapping_builds_of_the_same_thing_share_the_one_that_ends_first(store):
    quick = []
    slow = overlapping(store, lambda: quick.append(build(store, "same", code="1")), params="same")
    assert [slow] == quick and slow.folder.read_bytes("file") == b"same"


def test_a_build_in_another_process_takes_no_file_away(tmp_path):
    script = (
        "import sys; from conv_assets.project.store import Folder, Store; "
        "Store(Folder.at(sys.argv[1])).build('thing/one', lambda folder: {})"
    )
    store = Store(Folder.at(str(tmp_path)))
    overlapping(store, lambda: subprocess.run([sys.executable, "-c", script, tmp_path], check=True))
    assert store.get("thing/one").folder.files() == ["first", "second"]


def test_a_build_that_a_starting_run_clears_away_is_refused_and_not_stored(store):
    first = build(store, "one")
    with pytest.raises(InputError, match="another run"):
        overlapping(store, lambda: store.drop_damaged(Threads(1)))
    assert store.get("thing/one") == first
    assert (store.root / "thing/one").children() == sorted([first.folder.name, "current.json"])
