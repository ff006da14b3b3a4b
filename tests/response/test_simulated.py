"""Against the truth of a simulated network with drift and long delays."""

import pandas as pd
import pytest

from conv_assets import response
from conv_assets.examples import Network, Simulation, write_network
from conv_assets.examples.network.ads import CONJUNCTION
from conv_assets.stages import graph
from tests.response.logs import label, run

NETWORK = Network(
    users=40_000,
    weeks=6,
    conversion_rates=(0.09, 0.03, 0.0065),
    weekly_events=500,
    weekly_impressions=45_000,
    click_rate=0.08,
    delay_days=10,
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    write_network(NETWORK, data := tmp_path_factory.mktemp("network"))
    return run(data)


def with_truth(network, data):
    truth = (
        Simulation(network).impressions().set_index("impression_id")[["p_click", "p_conversion", "clicked"]]
    )
    events = pd.read_parquet(data / "input/ad_events")
    return events[events["event"] == "view"].join(truth.add_prefix("true_"), on="impression_id")


def test_selection_finds_the_conjunction_and_rejects_the_unique_id(project):
    model = project.store.get("click_model")
    ranking = model.folder.read_frame("rows.parquet").set_index("feature")
    assert ranking["gain"].idxmax() == " × ".join(sorted(CONJUNCTION))
    assert ranking["gain"].idxmax() in response.ResponseModelFacts.of(model).features
    assert ranking.loc["request_id", "verdict"] == "never recurs"
    assert not any("request_id" in feature for feature in response.ResponseModelFacts.of(model).features)


def test_updates_beat_a_stale_model(project):
    decay = project.store.get("response_evaluation").folder.read_frame("decay.parquet")
    loss = decay.query("model == 'click'").pivot(index="day", columns="version", values="log_loss")
    assert (loss["updated"] < loss["stale"])[-7:].all()
    assert response.ResponseModelFacts.of(project.store.get("click_model")).drifting[0] == "publisher"


def test_conversion_rates_allow_for_delays_where_naive_labels_do_not(project):
    clicks = response.predict(project, with_truth(NETWORK, project.data).query("true_clicked"))
    truth, seen = (
        clicks["true_p_conversion"].mean(),
        response.LabelFacts.of(project.store.get("labelled_impressions")),
    )
    assert clicks["p_conversion"].mean() == pytest.approx(truth, rel=0.1)
    assert seen.converted_clicks / seen.clicks < 0.87 * truth


def test_clicks_are_calibrated_at_one_percent_of_negatives(tmp_path):
    """Without drift, and with enough negatives left for the draw to move the total by about 2%."""
    network = Network(users=30_000, weeks=1, weekly_events=500, weekly_impressions=400_000, drift=0)
    write_network(network, tmp_path)
    project = label(tmp_path, min_daily_negatives=0)
    assert response.ResponseModelFacts.of(graph.click_model(project)).negative_rate == pytest.approx(
        0.01, rel=0.1
    )
    graph.conversion_model(project)
    views = response.predict(project, with_truth(network, tmp_path))
    assert views["p_click"].sum() == pytest.approx(views["true_p_click"].sum(), rel=0.05)
