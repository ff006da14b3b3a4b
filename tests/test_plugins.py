"""The package that docs/contributing.md shows is installed with pip, and its plug-ins are used by the real commands."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.special import logit

from conv_assets.project import Project, plugins
from conv_assets.project.plugins import GROUP, Plugin, PluginError
from conv_assets.project.settings import Settings
from conv_assets.stages.graph import STAGES
from conv_assets.training.registry import MODELS, kind_of
from tests.logs import write_logs

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/contributing.md").read_text()
SOURCES = dict(re.findall(r"```python\n# (acme/\w+\.py)\n(.*?)```", PAGE, re.S)) | {"acme/__init__.py": ""}
ENTRY_POINTS = tomllib.loads(re.findall(r"```toml\n(.*?)```", PAGE, re.S)[0])["project"]["entry-points"][
    GROUP
]
ASK = """
import sys
from conv_assets.project import Project
from conv_assets.report.explanation import explain_user

project = Project.open(sys.argv[1])
explain_user(project, "u300", "a")[0].features.to_parquet(project.data / "why.parquet")
"""


def install(site, name, sources, entry_points):
    """Build a wheel, and have pip install it into the folder `site` without the network."""
    info = f"{name}-1.0.dist-info"
    files = sources | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "\n".join([f"[{GROUP}]", *map(" = ".join, entry_points.items())]),
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    wheel = site.parent / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, wheel], check=True)


class Shop:
    """A data folder, and a folder of installed packages that its commands have on their path."""

    def __init__(self, root):
        self.site = root / "site"
        self.data = root / "data"
        self.delivered = root / "delivered"

    def python(self, *arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(self.site)])}
        environment.pop("DAGSTER_HOME", None)
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=environment,
            cwd=self.data.parent,
            capture_output=True,
            text=True,
        )

    def command(self, *arguments):
        return self.python("-m", "conv_assets", *arguments, "--data", self.data)

    def succeed(self, *arguments):
        result = self.command(*arguments)
        assert result.returncode == 0, result.stderr

    def edit(self, file, old, new):
        text = (self.site / file).read_text()
        assert old in text
        (self.site / file).write_text(text.replace(old, new))

    def versions(self):
        """The folder of every stored artifact, by name. It changes whenever the artifact is built."""
        store = Project.open(self.data, Settings()).store
        names = [file.removesuffix("/current.json") for file in store.root.files() if "/current.json" in file]
        return {name: store.get(name).folder.name for name in names}

    def rebuilt_by_a_run(self):
        before = self.versions()
        self.succeed("run")
        return {
            name.partition("/")[0] for name, folder in self.versions().items() if before.get(name) != folder
        }

    def members(self, folder=None):
        return set(pd.read_parquet((folder or self.data / "output") / "audiences.parquet")["user_id"])

    def opt_out_a_member(self):
        member = min(self.members())
        (self.data / "input/opt_outs.csv").write_text(f"user_id\n{member}\n")
        return member


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Users convert if they like red wine or white tea, which no linear model of single words can tell."""
    shop = Shop(tmp_path_factory.mktemp("shop"))
    install(shop.site, "acme", SOURCES, ENTRY_POINTS)
    tastes = [("red", "wine"), ("white", "tea"), ("red", "tea"), ("white", "wine")]
    activity = [(f"u{i}", 1, word) for i in range(400) for word in tastes[i % 4]]
    ads = [(f"u{i}", 5, "view", campaign) for i in range(400) for campaign in "ab"]
    ads += [(f"u{i}", 5.01, "conversion", "a") for i in range(200) if i % 4 < 2]
    write_logs(shop.data, activity, ads)
    (shop.data / "settings.toml").write_text(
        '[models]\nserve = "neighbours"\n[seeds]\nhorizon_days = 1\n[destinations.folder]\npath = "delivered"'
    )
    csv = shop.data / "input/activity.csv"
    lines = ("|".join(map("=".join, row.items())) for row in pd.read_csv(csv).to_dict("records"))
    csv.with_suffix(".pipes").write_text("\n".join(lines))
    csv.unlink()
    shop.succeed("run")
    return shop


@pytest.fixture
def shop(published):
    """The published shop, put back as it was when the test ends."""
    root = published.data.parent
    saved = root.with_name(f"{root.name}-saved")
    shutil.copytree(root, saved, symlinks=True, ignore=shutil.ignore_patterns("input"))
    yield published
    # A copy of an input file would count as changed, so the input is moved.
    (published.data / "input/opt_outs.csv").unlink(missing_ok=True)
    (published.data / "input").rename(saved / "data/input")
    shutil.rmtree(root)
    saved.rename(root)


@pytest.mark.slow
def test_all_four_kinds_run_through_dagster(shop):
    output = shop.data / "output"
    with dg.DagsterInstance.from_config(str(shop.data / "dagster")) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("neighbours_model")) == {"a", "b"}
        check = dg.AssetCheckKey(dg.AssetKey("evaluation"), "tested_on_later_days")
        assert instance.get_latest_asset_check_evaluation_record(check).status.value == "FAILED"
    checks = pd.read_csv(output / "checks.csv").query("check == 'tested_on_later_days'")
    assert list(checks["message"]) == ["It was tested on user_folds."] * 2
    assert Project.open(shop.data, Settings()).store.get("activity").meta["rows"] == 800
    assert shop.members(shop.delivered) == shop.members() != set()

    rows = pd.read_csv(output / "evaluation.csv").query("campaign_id == 'a'").set_index("model")
    assert list(rows.index[rows["served"]]) == ["neighbours"]
    assert rows.at["neighbours", "auc"] > 0.75 > 0.6 > rows.at["local", "auc"]
    assert "Nearest converter" in (output / "report.html").read_text()


@pytest.mark.slow
def test_a_model_that_is_not_linear_is_scored_with_and_explained(shop):
    shop.succeed("score", "--model", "neighbours", "--out", shop.data / "scores.parquet")
    scores = pd.read_parquet(shop.data / "scores.parquet").set_index(["campaign_id", "user_id"])["score"]
    assert min(scores["a"][["u300", "u301"]]) > 2 * max(scores["a"][["u302", "u303"]])
    assert scores["b"].nunique() == 1  # It has no converter to learn from.
    result = shop.python("-c", ASK, shop.data)
    assert result.returncode == 0, result.stderr
    why = pd.read_parquet(shop.data / "why.parquet")
    assert why["total"].sum() == pytest.approx(logit(scores["a", "u300"]), abs=1e-3)


@pytest.mark.slow
def test_editing_a_plugin_rebuilds_what_rests_on_it_and_nothing_else(shop):
    shop.edit("acme/checks.py", "It was tested on", "Tested on")
    assert shop.rebuilt_by_a_run() == {"report"}
    assert "Tested on user_folds." in (shop.data / "output/checks.csv").read_text()

    shop.edit("acme/models.py", "return np.max(", "return 2 * np.max(")
    rebuilt = shop.rebuilt_by_a_run()
    assert {"neighbours_model", "evaluation", "audience", "report"} <= rebuilt
    built_in = {f"{name}_model" for name in ("local", "merge", "interaction", "global_local", "trees")}
    assert not rebuilt & {*built_in, "pooled_fit", "seed_set", "user_profiles", "activity_files"}

    shop.edit("acme/sources.py", "def read(source):", "def read(source):  # Edited.")
    rebuilt = shop.rebuilt_by_a_run()
    assert "activity_files" in rebuilt
    assert not rebuilt & {*built_in, "neighbours_model", "ad_events_files", "creatives_files"}


@pytest.mark.slow
def test_a_broken_model_or_check_or_a_clash_stops_a_run_but_not_a_withdrawal(shop):
    shop.edit("acme/models.py", "import numpy", "import no_such_library, numpy")
    shop.edit("acme/checks.py", "def tested", "dev tested")
    clashes = {"model.local": "other:X", "destination.folder": "other:X", "colour": "other:X"}
    install(shop.site, "other", {"other.py": "X = 1"}, clashes)
    member = shop.opt_out_a_member()
    shop.succeed("withdraw")
    assert member not in shop.members() | shop.members(shop.delivered)

    result = shop.command("run")
    said = " ".join(result.stderr.split())
    assert result.returncode == 1 and "Traceback" not in said
    assert (
        "model.neighbours (acme.models:Neighbours, of the package acme) cannot be imported: ModuleNot" in said
    )
    assert "of the package acme) cannot be imported: SyntaxError" in said
    assert "model.local (other:X, of the package other) has a name that conv-assets itself uses" in said
    assert "has the same name as a plug-in of the package acme" in said
    assert 'colour (other:X, of the package other) must be declared as "KIND.NAME"' in said


@pytest.mark.slow
def test_a_withdrawal_goes_on_past_a_broken_source_and_destination_and_then_names_them(shop):
    shop.edit("acme/sources.py", "offer.take_files", "offer.take_filez")
    shop.edit("acme/destinations.py", "PublishedFile.files", "PublishedFile.filez")
    member = shop.opt_out_a_member()
    result = shop.command("withdraw")
    said = " ".join((result.stdout + result.stderr).split())
    assert member not in shop.members()
    assert result.returncode == 1 and "Traceback" not in said
    assert "source.pipes (acme.sources:take, of the package acme) failed: AttributeError" in said
    assert "destination.folder (acme.destinations:CopyToFolder, of the package acme) failed" in said


@pytest.mark.slow
def test_one_module_may_hold_every_kind_and_be_imported_first_or_last(tmp_path):
    shop = Shop(tmp_path)
    targets = {label: "whole:" + target.partition(":")[2] for label, target in ENTRY_POINTS.items()}
    install(shop.site, "whole", {"whole.py": "\n".join(SOURCES.values())}, targets)
    then = (
        "import conv_assets.definitions, conv_assets.project.plugins as plugins; plugins.verify_plugins();"
        "from conv_assets.stages.graph import STAGES; print(STAGES['neighbours_model'].description);"
        "from conv_assets.training.registry import model_title; print(model_title('neighbours'))"
    )
    unimported = "import sys, conv_assets.definitions; assert 'whole' not in sys.modules;"
    for first in ("import whole;", unimported):
        result = shop.python("-c", first + then)
        expected = "Ranks users by their cosine with the nearest converter.\nNearest converter\n"
        assert result.stdout == expected, result.stderr


def test_a_code_version_follows_the_imports_within_the_package(tmp_path, monkeypatch):
    files = {
        "__init__.py": "from . import unrelated",
        "model.py": "from . import relative\nimport versioned.deep.absolute\nimport numpy",
        "relative.py": "def f():\n    from .indirect import g",
        "deep/absolute.py": "",
        "indirect.py": "",
        "unrelated.py": "",
    }
    (tmp_path / "versioned/deep").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "versioned" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def version():
        return Plugin("model.x", "versioned.model:X", "versioned", frozenset()).code_version

    counted = set()
    for name, text in files.items():
        before = version()
        (tmp_path / "versioned" / name).write_text(f"{text}\n# Edited.")
        if version() != before:
            counted.add(name)
    assert counted == {"model.py", "relative.py", "deep/absolute.py", "indirect.py"}
    assert "versioned" not in sys.modules


@pytest.mark.parametrize(
    ("label", "target", "problem"),
    [
        ("model.x", "math:pi", "must be a subclass of Learner"),
        ("model.x", "conv_assets.training.learner:Learner", "must be a subclass of Learner"),
        ("model.x", "math:absent", "cannot be imported: AttributeError"),
        ("model.x", "math", "must be declared as"),
        ("model.X", "math:pi", "must be declared as"),
        ("model.rfm", "math:pi", "has a name that conv-assets itself uses"),
        ("check.x", "math:sqrt", "must be a function that is decorated with @check"),
        ("check.no_likely_leak", "math:sqrt", "has a name that conv-assets itself uses"),
        ("source.x", "math:pi", "must be a function that takes an Offer"),
    ],
)
def test_a_faulty_plugin_is_named_with_its_fault(monkeypatch, label, target, problem):
    monkeypatch.setattr(plugins, "installed", lambda: (Plugin(label, target, "acme", frozenset()),))
    with pytest.raises(PluginError, match=f"The plug-in {label} .*of the package acme. {problem}"):
        plugins.verify_plugins()


def test_no_plugin_can_take_the_name_of_an_asset():
    names = [name.removesuffix("_model") for name in STAGES if name.endswith("_model")]
    assert {"click", "local"} <= set(names) and all(map(MODELS.is_taken, names))


def test_only_a_registered_model_can_be_served():
    for name in MODELS:
        assert Settings.model_validate({"models": {"serve": name}}).models.serve == kind_of(name).name
    with pytest.raises(ValidationError, match=r"no model 'neighbours'\. Choose from auto, local, merge"):
        Settings.model_validate({"models": {"serve": "neighbours"}})
