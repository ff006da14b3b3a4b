"""Worker processes: what comes back from them, and that none outlives the run."""

import os
import signal
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from conv_assets.audiences import write_scores
from conv_assets.features import stage as features
from conv_assets.features.profiles import Profiles
from conv_assets.features.shards import PieceReader
from conv_assets.project import Project, engine
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.runs import split_evenly
from conv_assets.project.engine import FEWEST_FORKED, SERIAL, Threads
from conv_assets.project.engine.forks import can_fork
from conv_assets.project.settings import Settings
from conv_assets.seeds import stage as seeds
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import prepare, train

forked = pytest.mark.skipif(not can_fork(), reason="This system starts no worker processes.")
TWO = Threads(2, forks=True)


def process_of(_):
    return os.getpid()


@forked
def test_many_or_heavy_pieces_go_to_other_processes_and_come_back_in_order():
    assert list(TWO.map_in_processes(lambda a, b: a - b, range(30), range(0, 60, 2))) == list(
        range(0, -30, -1)
    )
    first, *others = TWO.map_in_processes(process_of, range(FEWEST_FORKED))
    assert first == os.getpid() and os.getpid() not in others
    assert os.getpid() not in TWO.map_in_processes(process_of, range(2), heavy=True)
    assert set(TWO.map_in_processes(process_of, range(FEWEST_FORKED - 1))) == {os.getpid()}


@forked
def test_a_worker_that_maps_again_does_that_work_itself():
    def nested(_):
        return {*TWO.map(process_of, range(3)), *TWO.map_in_processes(process_of, range(3), heavy=True)} == {
            os.getpid()
        }

    assert list(TWO.map_in_processes(nested, range(2), heavy=True)) == [True, True]


@pytest.mark.parametrize("place", ["input", "store"])
def test_the_client_of_an_object_store_is_never_copied(tmp_path, place):
    settings = Settings.model_validate({"compute": {"threads": 2}, "storage": {place: "memory://ads"}})
    assert set(
        Project.open(tmp_path, settings).engine.map_in_processes(process_of, range(2), heavy=True)
    ) == {os.getpid()}


@forked
def test_errors_and_warnings_reach_the_caller():
    def piece(number):
        warnings.warn(f"piece {number}", RuntimeWarning, stacklevel=1)
        if number:
            raise InputError("Mend the file.")

    with pytest.warns(RuntimeWarning, match="piece 0"), pytest.raises(InputError, match="Mend the file"):
        list(TWO.map_in_processes(piece, range(2), heavy=True))


@forked
def test_a_killed_worker_is_named_as_the_cause():
    here = os.getpid()
    with pytest.raises(InputError, match=r"killed.*compute\.threads"):
        list(
            TWO.map_in_processes(
                lambda _: os.getpid() == here or os.kill(os.getpid(), signal.SIGKILL), range(2), heavy=True
            )
        )


@forked
def test_the_workers_of_a_killed_run_let_go_of_its_lock(tmp_path):
    script = """
import fcntl, os, sys, time
from conv_assets.project.engine import Threads
fcntl.flock(held := open(sys.argv[1], "w"), fcntl.LOCK_EX)
list(Threads(2, forks=True).map_in_processes(lambda _: (os.write(1, b"."), time.sleep(600)), range(2), heavy=True))
"""
    lock = FileLock(tmp_path / "lock")
    with subprocess.Popen([sys.executable, "-c", script, lock.lock_file], stdout=subprocess.PIPE) as run:
        assert run.stdout.read(2) == b".."
        with pytest.raises(TimeoutError):
            lock.acquire(timeout=0)
        run.kill()
    with lock.acquire(timeout=60):
        assert lock.is_locked


@forked
def test_processes_give_the_scores_of_one_thread(trained, monkeypatch):
    def scores(chosen):
        for name in trained.store.root.children():
            if name.endswith("_model") or name in ("seed_set", "pooled_fit", "evaluation"):
                (trained.store.root / name).remove()
        train(replace(trained, engine=chosen))
        write_scores(trained, trained.data / "scores.parquet")
        return pd.read_parquet(trained.data / "scores.parquet")

    alone = scores(SERIAL)
    monkeypatch.setattr(engine, "FEWEST_FORKED", 2)
    monkeypatch.setattr(seeds, "_ROWS_PER_LOOKUP", 1)
    pd.testing.assert_frame_equal(scores(TWO), alone, check_exact=True)


def test_profiles_too_large_to_hold_give_the_same_seed_sets_from_one_reading(trained, monkeypatch):
    def stored():
        (trained.store.root / "seed_set").remove()
        found = [SeedSet.open(trained, each.key) for each in prepare(trained)]
        return [(each.likeness(), each.later.snapshot().to_arrays()) for each in found]

    monkeypatch.setattr(features, "SHARD_TOKENS", 50_000)
    monkeypatch.setattr(seeds, "_ROWS_PER_LOOKUP", 1)
    (trained.store.root / "user_profiles").remove()
    held, spans, read = stored(), [], PieceReader.read
    monkeypatch.setattr(Profiles, "fits_in_memory", False)
    monkeypatch.setattr(
        PieceReader, "read", lambda self, span, *rest: spans.append(span) or read(self, span, *rest)
    )
    np.testing.assert_equal(stored(), held)
    assert len(spans) == Profiles.open(trained).shards > 1
    assert not (trained.store.root / "scratch").files()


def test_runs_are_about_equal_and_keep_every_item_in_order():
    assert split_evenly("abcdef", [5, 1, 1, 1, 1, 1], 2) == [["a"], list("bcdef")]
    assert split_evenly("abc", [1, 100, 1], 10) == [["a"], ["b"], ["c"]]
    assert split_evenly("ab", [0, 0], 1) == [["a", "b"]]
