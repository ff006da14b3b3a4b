import pandas as pd
import pytest

from conv_assets.report.study import judge_claims


def table(figure, reach, columns, *rows):
    frame = pd.DataFrame(rows, columns=[*columns.split(), figure]).assign(campaign_id=None)
    return frame.assign(**{f"{figure}_low": frame[figure] - reach, f"{figure}_high": frame[figure] + reach})


def verdicts(name, frame):
    return [each.verdict for each in judge_claims({name: frame})[name]]


def test_a_sign_counts_only_if_its_interval_shows_it():
    rows = (
        ("small", "merge", 0.05),
        ("medium", "merge", 0.01),
        ("large", "merge", 0.05),
        ("small", "joint", -0.05),
    )
    assert verdicts("global_local", table("gain", 0.02, "group model", *rows)) == [
        *("Disagrees", "Cannot tell", "Agrees"),
        *("Agrees", "Cannot tell", "Cannot tell"),
    ]


@pytest.mark.parametrize(
    ("gain", "reach", "alike"),
    [(0.003, 0.01, "Agrees"), (0.003, 0.05, "Cannot tell"), (-0.06, 0.02, "Disagrees")],
)
def test_a_wide_interval_around_zero_does_not_show_that_two_are_alike(gain, reach, alike):
    rows = ("all", "logistic", 0), ("all", "squared_hinge", gain), ("all", "naive_bayes", -0.1)
    assert verdicts("algorithms", table("gain", reach, "group model", *rows)) == [alike, "Agrees"]


def test_constants_matter_as_far_as_their_grids_spread():
    rows = (
        ("all", "hinge", 0.6),
        ("all", "hinge", 0.61),
        ("all", "naive_bayes", 0.5),
        ("all", "naive_bayes", 0.6),
    )
    assert verdicts("constants", table("auc", 0.01, "group model", *rows)) == ["Disagrees", "Disagrees"]


def test_the_click_models_claims_go_by_the_loss():
    sizes = ("hashing", 128, 0.97), ("by count", 128, 0.99), ("by information", 128, 0.93)
    shares = ("negatives", 1, 0.9), ("negatives", 0.01, 0.91), ("all rows", 0.01, 0.98)
    loss = "normalised_log_loss"
    assert verdicts("response_hashing", table(loss, 0.002, "method model_bytes", *sizes)) == ["Disagrees"]
    assert verdicts("response_hashing", table(loss, 0.002, "method model_bytes", *sizes[:2])) == ["Agrees"]
    assert verdicts("response_sampling", table(loss, 0.002, "method share_kept", *shares)) == ["Agrees"] * 2
