"""A stage gets what it declares and nothing else, and its cache key follows from the same declaration."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import conv_assets
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import Undeclared
from conv_assets.project.settings import Settings
from conv_assets.project.stage import stage
from conv_assets.project.store import Artifact
from conv_assets.project.store.facts import RowFacts
from conv_assets.publishing import Busy, exclusive
from conv_assets.roster import read_roster
from conv_assets.stages import Runner, RunOptions, graph
from conv_assets.stages.graph import STAGES


def reaching(stage, action):
    return replace(stage, function=action)


def keys_of(settings):
    return [f"{table}.{key}" for table, keys in settings.model_dump().items() for key in keys]


@pytest.mark.parametrize("name", STAGES)
def test_no_stage_can_read_or_write_what_it_did_not_declare(name, published_folder):
    declared, project = STAGES[name], Project.open(published_folder)
    [scope] = reaching(declared, lambda scope: [scope])(project)
    for other in STAGES.values():
        artifact = f"{other.name}/camping-01" if other.per_campaign else other.name
        if other.name in (name, *declared.inputs):
            assert scope.store.get(artifact) == project.store.get(artifact)
        else:
            with pytest.raises(Undeclared, match=f"{name} reads {artifact}"):
                scope.store.find(artifact)
        if other is not declared:
            with pytest.raises(Undeclared):
                scope.store.build(artifact, lambda _: RowFacts())
    for path in keys_of(project.settings):
        table, key = path.split(".")
        if {table, path} & {*declared.settings, "compute"}:
            assert getattr(getattr(scope.settings, table), key) == getattr(
                getattr(project.settings, table), key
            )
        else:
            with pytest.raises(Undeclared):
                getattr(getattr(scope.settings, table), key)
    if not declared.reads_files:
        with pytest.raises(Undeclared):
            scope.input.files()
    with pytest.raises(Undeclared, match="runs the stage"):
        graph.campaign_roster(scope)
    assert not hasattr(scope, "output") and not hasattr(scope, "data")


def test_every_input_is_an_earlier_stage_and_every_setting_exists():
    known, earlier = {*keys_of(Settings()), *Settings.model_fields}, set()
    for name, declared in STAGES.items():
        assert set(declared.inputs) <= earlier and set(declared.settings) <= known, name
        earlier.add(name)


def test_a_campaigns_own_settings_open_no_other_key(trained_folder):
    project = Project.open(trained_folder)
    campaign = replace(read_roster(project).active[0], columns={"horizon_days": "7", "repeat": "true"})
    own = campaign.settings(project.settings.narrowed(["seeds.horizon_days"]).seeds)
    assert own.horizon_days == 7
    with pytest.raises(Undeclared):
        own.repeat  # noqa: B018


def test_a_stage_is_built_again_for_just_what_it_declares(tmp_path):
    builds = []

    @stage(group="", settings=["seeds.repeat"])
    def first(scope):
        return scope.build(lambda _: builds.append("first") or RowFacts())

    @stage(group="")
    def second(scope, first: Artifact):
        assert first.name == "first"
        return scope.build(lambda _: builds.append("second") or RowFacts())

    def built(settings, stages=(first, second)):
        builds.clear()
        for declared in stages:
            declared(Project.open(tmp_path, Settings.model_validate(settings)))
        return builds

    assert built({}) == ["first", "second"]
    assert built({"seeds": {"horizon_days": 3}, "compute": {"threads": 1}}) == []
    assert built({}, [first, replace(second, code_version="new")]) == ["second"]
    assert built({"seeds": {"repeat": True}}) == ["first", "second"]


def test_changed_code_changes_the_versions_of_the_stages_that_use_it(tmp_path):
    package = shutil.copytree(
        Path(conv_assets.__file__).parent,
        tmp_path / "conv_assets",
        ignore=shutil.ignore_patterns("__pycache__"),
    )

    def changed_by(file):
        original = (package / file).read_text()
        (package / file).write_text(f"{original}\n")
        script = "import sys; from conv_assets.project.basics.code import code_version as v; "
        script += "print(*map(v, sys.argv[1:]))"
        modules = [declared.function.__module__ for declared in STAGES.values()]
        versions = subprocess.check_output(
            [sys.executable, "-c", script, *modules], cwd=tmp_path, text=True
        ).split()
        (package / file).write_text(original)
        pairs = zip(STAGES, modules, versions, strict=True)
        return {name for name, module, version in pairs if version != code_version(module)}

    assert changed_by("cli/options.py") == set()
    assert changed_by("report/templates/report.css") >= {"report"}
    solvers = changed_by("maths/solvers.py")
    assert {"pooled_fit", "global_local_model"} <= solvers and not solvers & {"activity", "user_profiles"}
    assert changed_by("stages/seed_set.py") == {"seed_set"}
    assert changed_by("stages/graph.py") == set()
    assert "activity" in changed_by("ingest/presets.toml")


@pytest.mark.parametrize("name", [name for name, declared in STAGES.items() if declared.keyed_by_content])
def test_a_stage_that_is_keyed_by_content_is_built_again_for_new_code_alone(name, trained):
    declared, stored = STAGES[name], trained.store.get(name)
    other_seeds = Project.open(trained.data, Settings.model_validate({"seeds": {"horizon_days": 3}}))
    assert declared(other_seeds) == stored
    assert replace(declared, code_version="new")(trained).id != stored.id


def test_a_table_has_the_same_key_outside_of_its_stage(trained):
    for name in ("users", "activity"):
        stored = trained.store.get(name)
        assert read_table(trained, name) == stored


def test_no_stage_can_bypass_its_declared_key(tmp_path):
    @stage(group="")
    def thing(scope):
        return scope.store.build("thing", lambda _: RowFacts())

    with pytest.raises(Undeclared, match="bypasses its declared cache key"):
        thing(Project.open(tmp_path))


def test_a_notebook_builds_under_the_run_lock(tmp_path):
    project = Project.open(tmp_path)

    def try_to_lock():
        with exclusive(project, wait=False):
            pass

    def users(scope):
        with ThreadPoolExecutor(1) as pool, pytest.raises(Busy):
            pool.submit(try_to_lock).result()
        return scope.build(lambda _: RowFacts())

    runner = Runner(project, RunOptions(frozenset({"users"})), {"users": reaching(graph.users, users)})
    runner.run()
    assert runner.built == {"users"}
    try_to_lock()
