import os
from datetime import date
from unittest.mock import patch

import pandas as pd
import pytest
from typer.testing import CliRunner

from conv_assets.cli import app
from conv_assets.examples import write_example
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.report.study import TOPICS
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.study import read_results, run_study
from conv_assets.study.workspace import with_preset, workspace
from tests.report.hostile import FORMULA, MARKUP


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def share_only(data, *ids):
    campaigns = pd.read_csv(data / "input/campaigns.csv")
    campaigns["share_data"] = campaigns["campaign_id"].isin(ids)
    campaigns["name"] = [MARKUP] * (len(campaigns) - 1) + [FORMULA]
    campaigns.to_csv(data / "input/campaigns.csv", index=False)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """The command, on a folder that has never been run. Two campaigns share their data."""
    data = tmp_path_factory.mktemp("studied")
    write_example("simulated", data, size="tiny")
    share_only(data, "camping-01", "insurance-02")
    with patch.dict(os.environ):
        os.environ.pop("DAGSTER_HOME", None)
        arguments = ["study", "--data", str(data), "--draws", "2", "--preset", "paper"]
        return data, CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_command_writes_every_result_and_prints_its_figures(studied):
    data, printed = studied
    results = read_results(Project.open(data))
    assert list(results) == list(TOPICS)
    assert not (data / "output").exists()
    # Taking the run lock creates the folder's key. The study itself stores nothing.
    assert [folder.name for folder in data.glob("store/*/")] == ["ledgers"]
    assert {file.name for file in data.glob("store/ledgers/*")} == {"key.json", "key.spare.json"}
    sizes = results["campaign_sizes"].set_index("campaign_id")
    assert sizes["group"].dropna().to_dict() == {"camping-01": "large", "insurance-02": "small"}
    assert f"'{FORMULA}" in set(sizes["name"])
    assert results["algorithms"]["model"].iloc[0] == "squared_hinge"
    young = results["global_local"].set_index("model")
    own, overall = young.dropna(subset="campaign_id"), young[young["group"] == "all"]
    assert own.loc["joint", "auc"].mean() == pytest.approx(overall.at["joint", "auc"], abs=2e-4)
    gain = overall.at["joint", "auc"] - overall.at["local", "auc"]
    assert overall.at["joint", "gain"] == pytest.approx(gain, abs=2e-4)
    assert "{gain:+.3f} ({gain_low:+.3f}, {gain_high:+.3f})".format(**overall.loc["joint"]) in printed


def test_the_page_opens_offline_with_a_chart_and_a_table_for_each_result(studied, show):
    page = show((studied[0] / "study/study.html").read_text(encoding="utf-8"))
    for name in TOPICS:
        assert page.locator(f"#{name} svg").count() and page.locator(f"#{name} tbody tr").count()
    assert MARKUP[:15] in page.text_content("#campaign_sizes svg")
    assert page.locator("img, script").count() == 0
    assert "Simulated data" in page.inner_text("header")


def test_a_trained_folder_is_reused_and_left_as_it_was(trained):
    before = contents(trained.data)
    with workspace(trained) as work:
        assert work.store.get("user_profiles") == trained.store.get("user_profiles")
        assert SeedSet.open(work, "camping-01").examples()["user_id"].is_unique
    min((trained.data / "input/activity").iterdir()).unlink()
    with workspace(with_preset(trained, "paper"), date(2025, 2, 24)) as work:
        assert read_roster(work).as_of == read_roster(trained).as_of - 7
        for name in ("activity", "campaign_vectors", "user_profiles", "seed_set/camping-01"):
            assert work.store.get(name).id != trained.store.get(name).id
    assert contents(trained.data / "store") == {f: c for f, c in before.items() if "store" in f.parts}


@pytest.mark.parametrize(
    "sharing, measured", [(["camping-01"], ["algorithms", "constants", "seed_size"]), (["flights-05"], [])]
)
def test_what_cannot_be_measured_says_so_and_leaves_no_old_table(trained, sharing, measured):
    share_only(trained.data, *sharing)
    for file in (trained.data / "input/ad_events").iterdir():
        pd.read_parquet(file).query("event != 'click'").to_parquet(file)
    (trained.data / "study").mkdir()
    for name in ("interaction.csv", "notes.txt"):
        (trained.data / "study" / name).write_text("old")
    assert list(run_study(trained, draws=2)) == list(read_results(trained)) == ["campaign_sizes", *measured]
    page = (trained.data / "study/study.html").read_text(encoding="utf-8")
    assert page.count("Not measured.") == len(TOPICS) - 1 - len(measured)
    assert (trained.data / "study/notes.txt").exists()


def test_the_preset_replaces_the_files_but_not_its_other_keys(tmp_path):
    (tmp_path / "settings.toml").write_text('[models]\npreset = "paper"\nfilter_features = 7\n')
    models = with_preset(Project.open(tmp_path), "default").settings.models
    assert (models.loss, models.filter_features) == ("logistic", 7)
    with pytest.raises(InputError, match=r"models\.preset"):
        run_study(Project.open(tmp_path), "papr")
    with pytest.raises(InputError, match="draws"):
        run_study(Project.open(tmp_path), draws=1)
