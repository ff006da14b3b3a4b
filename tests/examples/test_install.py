import itertools
import shutil
from pathlib import Path

import pytest

from conv_assets.examples import write_example
from conv_assets.examples.install import install
from conv_assets.project.basics.errors import InputError
from conv_assets.project.example import example_label
from conv_assets.project.settings import read_settings

YEAR = "[seeds]\nwindow_days = 400\n"
COMMENTS = "# Your settings.\r\n# [seeds]\n# window_days = 90"


def put(data, label, settings=""):
    def write(folder):
        (folder / "activity.csv").write_text(label)
        (folder / f"{label}.csv").write_text(label)

    install(data, label, write, settings)


def snapshot(data):
    return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}


def assert_refused(data, cause, settings=""):
    before = snapshot(data)
    with pytest.raises(InputError, match=cause):
        put(data, "next", settings)
    assert snapshot(data) == before


def test_the_simulation_is_labelled_until_its_events_are_replaced(tmp_path):
    assert example_label(tmp_path) is None
    label = write_example("simulated", tmp_path, size="tiny")
    assert "Simulated" in label and example_label(tmp_path) == label
    assert not (tmp_path / "settings.toml").exists()
    for table in ("activity", "ad_events"):
        shutil.rmtree(tmp_path / "input" / table)
    assert example_label(tmp_path) is None


def test_switching_examples_leaves_nothing_of_the_first(tmp_path):
    put(tmp_path, "one", YEAR)
    put(tmp_path, "one", YEAR)
    assert read_settings(tmp_path / "settings.toml").seeds.window_days == 400
    put(tmp_path, "two")
    assert sorted(path.name for path in (tmp_path / "input").iterdir()) == ["activity.csv", "two.csv"]
    assert not (tmp_path / "settings.toml").exists() and example_label(tmp_path) == "two"


def test_a_settings_file_of_comments_is_added_to_and_restored(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes(COMMENTS.encode())
    put(tmp_path, "one", YEAR)
    assert path.read_bytes().startswith(COMMENTS.encode()) and read_settings(path).seeds.window_days == 400
    put(tmp_path, "two")
    assert path.read_bytes() == COMMENTS.encode()


def test_the_users_settings_are_never_changed(tmp_path):
    path, own = tmp_path / "settings.toml", "[seeds]\nmax_negatives = 500\n"
    path.write_text(own)
    assert_refused(tmp_path, "needs seeds.window_days = 400", YEAR)
    put(tmp_path, "one")
    assert path.read_text() == own


def test_settings_added_to_an_examples_survive_a_rerun_and_stop_a_switch(tmp_path):
    put(tmp_path, "one", YEAR)
    path = tmp_path / "settings.toml"
    path.write_text(edited := path.read_text() + "max_negatives = 500\n")
    put(tmp_path, "one", YEAR)
    assert path.read_text() == edited
    assert_refused(tmp_path, "still sets seeds.window_days")


@pytest.mark.parametrize(
    ("earlier", "name", "cause"),
    [
        (False, "activity.csv", "not written by an example"),
        (True, "more/.mine.csv", "not written by an example"),
        (True, "activity.csv", "has been edited"),
    ],
)
def test_the_users_input_is_refused(tmp_path, earlier, name, cause):
    if earlier:
        put(tmp_path, "one")
    path = tmp_path / "input" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("own")
    assert_refused(tmp_path, cause)


def test_a_linked_input_folder_is_refused(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "input").symlink_to(tmp_path / "logs")
    assert_refused(tmp_path, "is a link")


def test_a_file_added_while_the_example_is_written_is_kept(tmp_path):
    put(tmp_path, "one")
    with pytest.raises(InputError, match="not written by an example"):
        install(tmp_path, "two", lambda _: (tmp_path / "input/mine.csv").write_text("own"))
    assert (tmp_path / "input/mine.csv").read_text() == "own"


def test_a_kill_at_any_step_leaves_a_true_label_and_a_folder_that_works(tmp_path, monkeypatch):
    for step in itertools.count():
        data, moves = tmp_path / str(step), itertools.count()
        put(data, "one", YEAR)

        def dying(move, moves=moves, step=step):
            def run(*arguments):
                if next(moves) == step:
                    raise KeyboardInterrupt
                return move(*arguments)

            return run

        with monkeypatch.context() as patch:
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            patch.setattr(Path, "rename", dying(Path.rename))
            patch.setattr(Path, "replace", dying(Path.replace))
            try:
                put(data, "two", "[seeds]\nwindow_days = 450\n")
                break
            except KeyboardInterrupt:
                pass
        activity = data / "input/activity.csv"
        assert example_label(data) == (activity.read_text() if activity.exists() else None)
        put(data, "three")
        assert example_label(data) == "three" and not (data / "settings.toml").exists()
    assert step == 5


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("retail", {}, "Choose from simulated"),
        ("simulated", {"size": "vast"}, "Choose from tiny"),
        ("simulated", {"seed": -1}, "0 or more"),
        ("simulated", {"source": Path("orders.csv")}, "Only the online-retail"),
        ("complete-journey", {"size": "paper"}, "Only the simulated"),
        ("online-retail", {}, "needs --source"),
    ],
)
def test_wrong_options_are_named(tmp_path, name, options, cause):
    with pytest.raises(InputError, match=cause):
        write_example(name, tmp_path, **options)
