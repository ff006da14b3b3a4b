import gc
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import conv_assets
from conv_assets.audiences import write_scores
from conv_assets.basics.errors import InputError
from conv_assets.project import Project
from conv_assets.stages import train

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S
)


def test_the_manuals_fit_gives_the_scores_of_a_data_folder_and_leaves_nothing_behind(tmp_path):
    exec(EXAMPLES[0], names := {})
    result, best = names.pop("result"), names["best"]
    assert (best["user_id"].astype(int) % 2 == 0).all() and list(best["rank"]) == list(
        range(1, len(best) + 1)
    )
    assert result.evaluation().set_index("served").at[True, "auc"] > 0.7

    (tmp_path / "input").mkdir()
    names["orders"].to_csv(tmp_path / "input/activity.csv", index=False)
    names["products"].to_csv(tmp_path / "input/campaigns.csv", index=False)
    (tmp_path / "settings.toml").write_text("[seeds]\nhorizon_days = 14")
    train(project := Project.open(tmp_path))
    write_scores(project, tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(result.scores(), pd.read_parquet(tmp_path / "scores.parquet"))
    folder = result.project.data
    del result
    gc.collect()
    assert not folder.exists()


def test_the_manuals_estimator_finds_what_was_planted():
    exec(EXAMPLES[1], names := {})
    assert names["aucs"].mean() > 0.7


ACTIVITY = {"user_id": ["a", "b"], "timestamp": ["2025-01-01", "2025-01-02"]}
STRANGERS = {"user_id": ["x"], "timestamp": ["2025-01-03"], "event": ["conversion"], "campaign_id": ["c"]}
CREATIVES = {"campaign_id": ["c"], "creative_id": ["1"], "text": ["tents"]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"activity": pd.DataFrame(ACTIVITY | {"user_id": ["a", 2]})}, "activity is not a table.*user_id"),
        ({"as_of": "3 March"}, "as_of: '3 March' is not a date"),
        ({"settings": {"seeds": {"horizon": 3}}}, "seeds.horizon"),
        ({"settings": {"storage": {"store": "elsewhere"}}}, "storage is for a data folder"),
        ({"ad_events": pa.table(STRANGERS), "creatives": pa.table(CREATIVES)}, "different user ids"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        conv_assets.fit(**{"activity": pd.DataFrame(ACTIVITY).set_index("user_id")} | given)
