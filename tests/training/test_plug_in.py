"""A model is added by one file, `toy_model.py`, and one registration."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.special import logit

from conv_assets.project.settings import Settings
from tests.logs import write_logs

PROGRAM = """
import sys
from conv_assets.project.settings.models import MODELS
MODELS["neighbours"] = "tests.training.toy_model:Neighbours"

from conv_assets import audiences, explanation, project, stages
from conv_assets.stages.graph import STAGES
from conv_assets.training.registry import model_title

project = project.Project.open(sys.argv[1])
stages.train(project)
audiences.write_scores(project, project.data / "scores.parquet", "neighbours")
project.store.get("evaluation/a").folder.read_frame("rows.parquet").to_parquet(project.data / "rows.parquet")
explanation.explain_user(project, "u300", "a")[0].features.to_parquet(project.data / "why.parquet")
print(model_title("neighbours"), STAGES["neighbours_model"].description)
"""


def test_a_registered_model_that_is_not_linear_is_trained_evaluated_served_and_explained(tmp_path):
    """Users convert if they like red wine or white tea, which no linear model of single words can tell."""
    tastes = [("red", "wine"), ("white", "tea"), ("red", "tea"), ("white", "wine")]
    activity = [(f"u{i}", 1, word) for i in range(400) for word in tastes[i % 4]]
    ads = [(f"u{i}", 5, "view", campaign) for i in range(400) for campaign in "ab"]
    ads += [(f"u{i}", 5.01, "conversion", "a") for i in range(200) if i % 4 < 2]
    write_logs(tmp_path, activity, ads)
    (tmp_path / "settings.toml").write_text('[models]\nserve = "neighbours"\n[seeds]\nhorizon_days = 1')
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, tmp_path], cwd=Path(__file__).parents[2], text=True
    )
    assert "Nearest converter Ranks users by their cosine with the nearest converter." in printed

    rows = pd.read_parquet(tmp_path / "rows.parquet").set_index("model")
    assert list(rows.index[rows["served"]]) == ["neighbours"]
    assert rows.at["neighbours", "auc"] > 0.75 > 0.6 > rows.at["local", "auc"]
    scores = pd.read_parquet(tmp_path / "scores.parquet").set_index(["campaign_id", "user_id"])["score"]
    assert min(scores["a"][["u300", "u301"]]) > 2 * max(scores["a"][["u302", "u303"]])
    assert scores["b"].nunique() == 1  # it has no converter to learn from
    why = pd.read_parquet(tmp_path / "why.parquet")
    assert why["total"].sum() == pytest.approx(logit(scores["a", "u300"]), abs=1e-3)


def test_a_model_that_is_not_registered_cannot_be_served():
    with pytest.raises(ValidationError, match=r"no model 'neighbours'\. Choose from auto, local, merge"):
        Settings.model_validate({"models": {"serve": "neighbours"}})
