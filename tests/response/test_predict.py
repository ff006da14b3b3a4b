import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from conv_assets.project.basics.errors import InputError
from conv_assets.response import predict, predict_file
from tests.response.logs import week

RATES = ["p_click", "p_conversion"]


def test_ecpm_follows_each_campaigns_pricing(three_weeks):
    frame = pd.DataFrame(
        {"campaign_id": ["c", "a", "new", "b", "d", None], "site": "2"}, index=[5, 3, 3, 1, 0, 9]
    )
    rows = predict(three_weeks, frame)
    pd.testing.assert_frame_equal(rows[list(frame)], frame)
    assert rows["p_click"].between(0.11, 0.19).all() and rows["p_conversion"].between(0.2, 0.45).all()
    click, conversion = rows[RATES].to_numpy().T
    expected = [30_000 * click[0] * conversion[0], 2.5, np.nan, 400 * click[3], np.nan, np.nan]
    np.testing.assert_allclose(rows["ecpm"], expected)


@pytest.mark.parametrize(
    "sites", [[0, 3, None], [0.0, 3.0, np.nan], [" 0", 3, "unseen"], pd.Categorical(["0", "3", None])]
)
def test_cells_are_read_as_in_the_logs(three_weeks, sites):
    clean = predict(three_weeks, pd.DataFrame({"campaign_id": "a", "site": ["0", "3", None]}))
    found = predict(three_weeks, pd.DataFrame({"Campaign ID": "a", "Site": sites}))
    assert found["p_click"].equals(clean["p_click"])
    assert clean["p_click"][0] < clean["p_click"][2] < clean["p_click"][1]


def test_an_empty_frame_gets_the_columns(three_weeks):
    assert list(predict(three_weeks, week(0)[:0]))[-3:] == [*RATES, "ecpm"]


def test_thompson_sampling_explores_the_unknown_more(three_weeks):
    frame = pd.DataFrame({"campaign_id": "a", "site": ["2", "unseen"] * 1000})
    drawn, plain = (predict(three_weeks, frame, thompson, seed=1)["p_click"] for thompson in (True, False))
    assert drawn.equals(predict(three_weeks, frame, True, seed=1)["p_click"])
    assert not drawn.equals(predict(three_weeks, frame, True, seed=2)["p_click"])
    moved = logit(drawn) - logit(plain)
    assert abs(moved.mean()) < 0.02 and 0 < 1.2 * moved[::2].std() < moved[1::2].std()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_a_file_keeps_its_rows_and_cells(three_weeks, tmp_path, suffix):
    source, out = tmp_path / "in.csv", tmp_path / f"new/out.{suffix}"
    source.write_text('Campaign ID,site,note,timestamp,ecpm\nb,3 ,"007, ""x""",never,1\nd,0,,,1\nb,3 ,é,,1\n')
    assert predict_file(three_weeks, source, out) == 3
    separator = "\t" if suffix == "tsv" else ","
    rows = (
        pd.read_parquet(out) if suffix == "parquet" else pd.read_csv(out, sep=separator, dtype={"site": str})
    )
    given = pd.read_csv(source, dtype=str).drop(columns="ecpm")
    assert rows[list(given)].fillna("").equals(given.fillna(""))
    np.testing.assert_allclose(rows.iloc[:, -3:], predict(three_weeks, given).iloc[:, -3:])


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [("a,b\n1,2\n", "out.csv", "none of the columns"), ("campaign_id\na\n", "out.xlsx", "must end in")],
)
def test_a_failure_leaves_the_old_file(three_weeks, tmp_path, content, name, message):
    (tmp_path / "in.csv").write_text(content)
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        predict_file(three_weeks, tmp_path / "in.csv", tmp_path / name)
    assert (tmp_path / name).read_text() == "old" and len(list(tmp_path.iterdir())) == 2
