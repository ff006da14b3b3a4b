"""`Project.read` gives every asset's table."""

import pandas as pd
import pytest

from conv_assets import InputError
from conv_assets.project import Project
from conv_assets.project.asset_tables import asset_table
from conv_assets.stages import build
from conv_assets.stages.graph import STAGES

KEY = "camping-01"
SWITCHED_OFF = {"holdout", "experiments", "uplift_model"}
WITHOUT_ROWS = {"identities", "people", "incrementality", "user_signals"}
"""The tiny network links no ids, its first run has no outcomes yet, and no signal improves its response models."""


@pytest.mark.parametrize("name", STAGES)
def test_every_asset_has_a_table_that_pandas_reads(name, published_folder):
    project, stage = Project.open(published_folder), STAGES[name]
    rows = project.read(name, KEY if stage.per_campaign else None)
    table = asset_table(project, stage, project.store.get(f"{name}/{KEY}" if stage.per_campaign else name))
    assert list(rows.columns) == table.schema.names
    assert bool(table.urls) == (name not in SWITCHED_OFF)
    assert rows.empty == (name in SWITCHED_OFF | WITHOUT_ROWS)
    parts = (pd.read_csv(url) if url.endswith(".csv") else pd.read_parquet(url) for url in table.urls)
    assert sum(map(len, parts)) == len(rows)


def test_the_tables_hold_what_their_names_say(published_folder):
    project = Project.open(published_folder)
    assert {"user_id", "feature", "count"} <= set(project.read("user_profiles"))
    assert {"feature", "weight"} <= set(project.read("global_local_model", KEY))
    assert len(project.read("activity")) == project.store.get("activity").meta["rows"]


def test_the_holdout_lists_its_users_once_it_has_a_share(trained):
    (trained.data / "settings.toml").write_text("[audience]\nholdout_share = 0.1\n")
    build(project := Project.open(trained.data), ["holdout"])
    assert project.read("holdout")["user_id"].nunique() == project.store.get("holdout").meta["rows"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profiles"], "no asset 'profiles'.*user_profiles"),
        (["seed_set"], "a table for each campaign"),
        (["user_profiles", KEY], "one table for all campaigns"),
        (["seed_set", "nobody's"], "no campaign"),
        (["audience", KEY], "audience/camping-01 has not been built"),
        (["report"], "report has not been built"),
    ],
)
def test_what_cannot_be_read_is_explained(arguments, message, trained_folder):
    with pytest.raises(InputError, match=message):
        Project.open(trained_folder).read(*arguments)
