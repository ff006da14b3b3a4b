"""The kernels' disk cache, tried on a copy of the package that each test edits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import conv_assets

CALLER = """
from conv_assets.maths.jit import kernel
from conv_assets.maths.losses import SQUARED_HINGE, loss_value

@kernel
def loss_at(margin):
    return loss_value(SQUARED_HINGE, margin)
"""
INDIRECT_CALLER = """
from conv_assets.maths.caller import loss_at
from conv_assets.maths.jit import kernel

@kernel
def twice_the_loss(margin):
    return 2 * loss_at(margin)
"""
UNRELATED = """
from conv_assets.maths.jit import kernel

@kernel
def successor(number):
    return number + 1
"""
SCRIPT = """
import json
from conv_assets.features.indirect_caller import twice_the_loss
from conv_assets.maths.unrelated import successor

results = {"loss": twice_the_loss(-2.0), "successor": successor(1)}
compiled = [kernel.__name__ for kernel in (twice_the_loss, successor) if kernel.stats.cache_misses]
print(json.dumps(results | {"compiled": compiled}))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package without caches, and with three more modules of kernels."""
    copy = tmp_path / "conv_assets"
    shutil.copytree(Path(conv_assets.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "maths/caller.py").write_text(CALLER)
    (copy / "features/indirect_caller.py").write_text(INDIRECT_CALLER)
    (copy / "maths/unrelated.py").write_text(UNRELATED)
    return copy


def run(package, **variables):
    """Call the kernels in a new process, and return their results and the names of those that were compiled."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment = inherited | {"PYTHONPATH": str(package.parent)} | variables
    command = [sys.executable, "-c", SCRIPT]
    return json.loads(subprocess.check_output(command, cwd=package.parent, env=environment))


def cache_files(folder):
    return set(folder.rglob("*.nb[ic]"))


@pytest.mark.parametrize("has_cache_dir", [False, True])
def test_an_edit_recompiles_the_kernels_that_depend_on_it_and_no_others(package, tmp_path, has_cache_dir):
    cache = tmp_path / "cache" if has_cache_dir else package
    variables = {"NUMBA_CACHE_DIR": str(cache)} if has_cache_dir else {}
    assert run(package, **variables) == {
        "loss": 18,
        "successor": 2,
        "compiled": ["twice_the_loss", "successor"],
    }
    first_files = cache_files(cache)
    assert first_files and first_files == cache_files(tmp_path)

    losses = package / "maths/losses.py"
    source = losses.read_text(encoding="utf-8")
    losses.write_text(
        source.replace("return slack * slack", "return slack * slack * slack"), encoding="utf-8"
    )
    assert run(package, **variables) == {"loss": 54, "successor": 2, "compiled": ["twice_the_loss"]}
    assert len(cache_files(tmp_path)) == len(first_files)


def test_the_cache_of_a_renamed_kernel_is_evicted(package):
    run(package)
    renamed = UNRELATED.replace("def successor", "def increment") + "successor = increment\n"
    (package / "maths/unrelated.py").write_text(renamed)
    assert run(package)["compiled"] == ["increment"]
    assert not [path for path in cache_files(package) if "successor" in path.name]


def test_kernels_run_where_no_cache_can_be_written(package, tmp_path):
    # A file in the place of each cache folder stops root too, which permissions would not.
    for path in (package / "maths/__pycache__", package / "features/__pycache__", tmp_path / "home"):
        path.touch()
    assert run(package, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home"))["loss"] == 18
    assert not cache_files(tmp_path)
