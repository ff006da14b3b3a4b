import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from conv_assets import publishing
from conv_assets.ingest import read_impressions
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import Settings
from conv_assets.response import Pricer, predict, predict_file
from conv_assets.response.blending import Blend
from conv_assets.response.impressions import ImpressionReader
from conv_assets.response.sample import TIME_FIELDS, hash_fields
from conv_assets.response.training import SHARED, ResponseModels
from tests.operations.test_format import unpacked
from tests.operations.traces import files_naming
from tests.response import readers
from tests.response.logs import week

RESULTS = ["p_click", "p_conversion", "ecpm"]
BOOTS = {"campaign_id": "boots", "site": 1, "timestamp": "2025-02-18T10:00:00"}


@pytest.fixture(scope="module")
def pricer(reading):
    return Pricer(reading)


def test_one_impression_a_frame_and_a_file_get_the_same_prices(reading, pricer, tmp_path):
    frame = readers.ad_events(count=200, seed=5).replace({"user_id": {"user1": "stranger"}})
    frame.loc[::7, ["site", "timestamp"]] = None
    frame.loc[::11, "campaign_id"] = "new"
    frame.to_csv(tmp_path / "in.csv", index=False)
    predict_file(reading, tmp_path / "in.csv", tmp_path / "out.parquet")
    expected = pd.read_parquet(tmp_path / "out.parquet")[RESULTS].to_numpy()
    assert len(np.unique(expected[:, 0])) > 20
    np.testing.assert_array_equal(predict(reading, frame)[RESULTS], expected)
    rows = frame.to_dict("records")
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose(list(threads.map(pricer.price, rows)), expected, rtol=1e-12)
    exploring = Pricer(reading, seed=3)
    np.testing.assert_allclose(
        [exploring.price(row, thompson=True) for row in rows],
        predict(reading, frame, True, 3)[RESULTS],
        rtol=1e-12,
    )


def test_the_compiled_scorer_gives_the_blend_of_the_models(three_weeks, monkeypatch):
    blend = Blend(dict(zip("abcd", (0.1, 0.2, 0.3, 0.4), strict=True)), impression_weight=0.75)
    monkeypatch.setattr(ResponseModels, "blend", lambda *_: blend)
    views = week(9, 100).astype({"site": "str"})
    trained = ResponseModels(three_weeks.store.get("click_model"))
    model = trained.model(SHARED)
    fields = hash_fields(pa.table(views), {name for feature in model.features for name in feature})
    weight = blend.impression_weight
    expected = weight * expit(model.scores(fields)) + (1 - weight) * views["campaign_id"].map(blend.own_rates)
    np.testing.assert_allclose(predict(three_weeks, views)["p_click"], expected)


TEXTS = [
    [
        "a",
        " a\t",
        "\u00a0é\u00a0x",
        "e\u0301",
        "",
        None,
        "7.0",
        "7.00",
        "7,0",
        "007",
        "null",
        "NaN",
        "True",
        "a.b",
    ],
    [0, 1, -5, 2**40, None],
    [1.0, 2.5, 1e-5, 0.1, -0.0, 1e15, float("nan")],
    list(np.array([0.1, 3], np.float32)),
    [True, False],
    [Decimal("1.50"), Decimal("100.00")],
    [["x", "y"]],
]
TIMES = [
    [
        *(
            "2025-01-21 10:30:00",
            "2025-01-21T23:30:00Z",
            "2025-01-21T23:30:00.5+05:30",
            "2025-01-21",
            "2025-1-2 3:04",
        ),
        *(
            "2025-01-21 23:30:00 UTC",
            "2025-01-21 23:30:00 Asia/Tokyo",
            "21 Jan 2025 11:30 PM",
            "25/01/2025 08:00",
        ),
        *("1737455400", "1737455400123", "1737455400.5", "20250121", " 2025-01-21 10:00 ", "never", "", None),
        *("2024-11-03 01:30:00", "2025-03-09 02:30:00"),
    ],
    [1737455400, 1737455400123, 1737455400123456, 1737455400123456789, 20250121, 20250121233000, None],
    [1737455400.25, float("nan")],
    [datetime(2025, 1, 21, 23, 30), pd.Timestamp("2025-01-26 23:59:59"), None],
    [datetime(2025, 1, 21, 23, 30, tzinfo=timezone(timedelta(hours=-5.5)))],
    [date(2025, 1, 21)],
]


@pytest.mark.parametrize(
    ("ingest", "times"),
    [
        ({}, TIMES),
        pytest.param({"time_zone": "America/Chicago", "literal_ids": True}, TIMES, marks=pytest.mark.slow),
        pytest.param(
            {"time_format": "%d.%m.%Y %Hh"}, [["02.03.2025 23h", TIMES[0][0]]], marks=pytest.mark.slow
        ),
        pytest.param({"time_unit": "excel"}, [[45678.75], ["45678.25"]], marks=pytest.mark.slow),
    ],
)
def test_cells_are_read_as_ingest_reads_them(tmp_path, ingest, times):
    project = Project.open(tmp_path, Settings.model_validate({"ingest": ingest}))
    fields = ["campaign_id", "site", *TIME_FIELDS]
    reader = ImpressionReader(project.settings.ingest, fields)
    for texts, clocks in zip(TEXTS, times * len(TEXTS), strict=False):
        count = max(len(texts), len(clocks))
        cells = {"Campaign ID": (texts * count)[:count], "Site": (texts * count)[:count]}
        cells["timestamp"] = (clocks * count)[:count]
        pq.write_table(pa.table(cells), tmp_path / "in.parquet")
        rows = pa.concat_tables(batch.clean for batch in read_impressions(project, tmp_path / "in.parquet"))
        expected = {name: values.tolist() for name, values in hash_fields(rows, fields).items()}
        for frame in (
            pd.DataFrame(cells, dtype=object),
            pd.read_parquet(tmp_path / "in.parquet", dtype_backend="pyarrow"),
        ):
            assert {
                name: values.tolist() for name, values in reader.read_fields(frame)[0].items()
            } == expected, cells


@pytest.mark.parametrize(
    "spelling",
    [
        {"user_id": " user4 ", "site": 1.0, "timestamp": datetime(2025, 2, 18, 10)},
        {"user_id": np.str_("user4"), "site": np.int64(1), "timestamp": np.datetime64("2025-02-18T10:30")},
        {"User ID": "user4", "Site": "1", "timestamp": 1739872800, "unread": [1]},
        {"user_id": None, "anonymous_id": "user4", "site": "1.0", "timestamp": "2025-02-18T11:00:00+01:00"},
        {
            "user_id": "unknown",
            "anonymous_id": "user4",
            "site": 1,
            "timestamp": pd.Timestamp("2025-02-18 10:00"),
        },
    ],
)
def test_an_impression_may_be_spelt_in_many_ways(reading, pricer, spelling):
    expected = pricer.price({"user_id": "user4", **BOOTS})
    impression = {"campaign_id": "boots", **spelling}
    assert pricer.price(impression) == pricer.price(pd.Series(impression)) == expected != pricer.price(BOOTS)
    assert predict(reading, pd.DataFrame([impression])).iloc[0, -3:].tolist() == pytest.approx(expected)


def test_a_boolean_matches_the_text_that_a_log_has_for_it():
    hashes = ImpressionReader(Settings().ingest, ["campaign_id", "in_app"]).hashes[1]
    assert hashes[True] == hashes["True"] == hashes["true"] != hashes[False] == hashes["FALSE"]


def test_blank_and_absent_cells_are_alike_and_a_true_is_no_one(pricer):
    known = {"campaign_id": "boots", "user_id": "user4"}
    absent = pricer.price(known)
    for blank in (None, float("nan"), pd.NA, pd.NaT, ""):
        assert pricer.price({**known, "anonymous_id": blank, "site": blank, "timestamp": blank}) == absent
    assert pricer.price({**known, "site": 1}) != absent
    assert pricer.price({**known, "site": True}) == absent == pricer.price({**known, "site": []})


@pytest.mark.parametrize(
    ("impression", "message"),
    [
        ({"colour": "red"}, "none of the columns"),
        ({"campaign_id": "boots", "user_id": 1.2345678901234567e18}, "user_id: .* was rounded"),
        ({"campaign_id": "boots", "timestamp": "02/03/2025"}, "could be day or month first"),
        ({"campaign_id": "boots", "Campaign ID": "tents"}, "two columns named"),
    ],
)
def test_bad_impressions_are_refused(pricer, impression, message):
    with pytest.raises(InputError, match=message):
        pricer.price(impression)


def settle(pricer):
    """Let the pricer look for a change, and wait until it has."""
    for _ in range(2):  # the first look may have begun before the change
        pricer.price(BOOTS)
        for thread in threading.enumerate():
            if thread.name == "conv-assets-pricer":
                thread.join()


@pytest.mark.slow
def test_a_withdrawal_and_an_erasure_reach_a_pricer_that_is_open(reading, tmp_path):
    project = Project.open(shutil.copytree(reading.data, tmp_path / "data"))
    pricer = Pricer(project, reload_seconds=1e-9)

    def unknown():
        settle(pricer)
        users = ("user0", "cookie0", "user4", "user6")
        found = {user for user in users if pricer.price({"user_id": user, **BOOTS}) == pricer.price(BOOTS)}
        settle(pricer)
        return found

    assert unknown() == set()
    [held] = [row for row in publishing.look_up(project, "user4")["signals"] if row["user_id"] == "user4"]
    assert len(held) > 1 and all(held.values())
    project.input.write_bytes("opt_outs.csv", b"user_id\nuser2\ncookie0\n")
    publishing.withdraw_opt_outs(project)
    assert unknown() == {"user0", "cookie0"}
    publishing.erase(project, ["user0", "user4"])
    assert unknown() == {"user0", "cookie0", "user4"}
    stored = publishing.History.read(project).in_service.artifacts["user_signals"].folder
    assert not {"user0", "user4"} & set(stored.read_frame("rows.parquet")["user_id"])
    assert not files_naming(project.data / "store", ["cookie0"])


@pytest.mark.slow
def test_a_pricer_that_cannot_learn_who_has_opted_out_knows_nobody(reading, tmp_path):
    project = Project.open(shutil.copytree(reading.data, tmp_path / "data"))
    pricer, impression = Pricer(project, reload_seconds=1e-9), {"user_id": "user4", **BOOTS}
    assert pricer.price(impression) != pricer.price(BOOTS)
    settle(pricer)
    project.input.write_bytes("opt_outs.csv", b"user_id\nuser4\n")
    publishing.withdraw_opt_outs(project)
    project.input.write_bytes("users.csv", b"no,id\n1,2\n")
    settle(pricer)
    assert pricer.price(impression) == pricer.price(BOOTS)
    settle(pricer)


@pytest.mark.slow
def test_prices_go_on_while_a_new_run_is_taken_up_or_fails_to_be(reading, tmp_path, caplog):
    project = Project.open(shutil.copytree(reading.data, tmp_path / "data"))
    pricer, impression = Pricer(project, reload_seconds=None), {"user_id": "user4", **BOOTS}
    watching = Pricer(project, reload_seconds=1e-9)
    old = pricer.price(impression)
    readers.publish(readers.write(project.data, ad_events=readers.ad_events(lambda user, campaign: 0.1)))
    project.input.write_bytes("users.csv", b"no,id\n1,2\n")
    settle(watching)
    assert watching.price(impression) == old and "keeps its models" in caplog.text
    (project.data / "input/users.csv").unlink()

    seen = {old}
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(pricer.reload)
        while not loading.done():
            seen.add(pricer.price(impression))
        loading.result()
    new = pricer.price(impression)
    assert seen <= {old, new} and new.p_click < 0.5 * old.p_click
    settle(watching)
    assert watching.price(impression) == new
    settle(watching)


@pytest.mark.parametrize("version", [1, 2])
def test_the_models_of_earlier_releases_price_as_they_did(tmp_path, version):
    project = unpacked(tmp_path, version)
    run = publishing.History.read(project).in_service
    model = ResponseModels(run.artifacts["click_model"]).model(SHARED)
    impression = {
        "campaign_id": "camping-01",
        "device": "mobile",
        "position": "top",
        "timestamp": datetime(2025, 3, 3),
    }
    fields = hash_fields(
        pa.Table.from_pylist([impression]), {name for feature in model.features for name in feature}
    )
    assert Pricer(project).price(impression).p_click == pytest.approx(expit(model.scores(fields))[0])
