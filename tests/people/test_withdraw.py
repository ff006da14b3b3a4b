"""A refusal is honoured, or the command fails."""

import dagster as dg
import pytest

from conv_assets.definitions import defs
from tests.defs.runs import ui_of


@pytest.fixture
def served(shop):
    shop.week(0, ["ann", "bob", "cy"])
    shop.run()
    shop.put("opt_outs", "user_id", ["ann"])
    return shop


def misspell(shop):
    shop.put("opt_outs", "user_id", ["ann", "BOB"])
    return "but for case"


def add_unread_file(shop):
    shop.put("unsubscribes", "user_id", ["bob"])
    return "unsubscribes.csv"


def break_table(shop):
    (shop.data / "input/identities.csv").write_text("a,b\n1,2\n")
    return "identities.csv"


def mistype_key(shop):
    (shop.data / "settings.toml").write_text("[audience]\nshar = 1\n")
    return "audience.shar"


def mistype_toml(shop):
    (shop.data / "settings.toml").write_text('[ingest]\ntime_zone = "UTC\n')
    return "cannot be read"


FAULTS = [misspell, add_unread_file, break_table, mistype_key, mistype_toml]


@pytest.mark.parametrize("add_fault", FAULTS)
def test_the_command_withdraws_whom_it_can_and_then_fails(served, command, add_fault):
    cause = add_fault(served)
    assert cause in command(served.project, "withdraw")
    assert sorted(served.groups()) == ["bob", "cy"]


def test_a_typo_does_not_lose_the_source_of_the_opt_outs(shop, command):
    source = '[[ingest.sources]]\nfiles = "gone.csv"\ntable = "opt_outs"\ncolumns = { user_id = "who" }\n'
    shop.set(source)
    shop.put("gone", "who", ["nobody"])
    shop.week(0, ["ann", "bob"])
    shop.run()
    shop.put("gone", "who", ["ann"])
    (shop.data / "settings.toml").write_text(source.replace("table", "tabel"))
    assert "tabel" in command(shop.project, "withdraw")
    assert list(shop.groups()) == ["bob"]


def withdrawn_in_ui(ui):
    found = dg.AssetRecordsFilter(dg.AssetKey("audience"), asset_partitions=["boots"])
    [record] = ui.instance.fetch_observations(found, limit=1).records
    metadata = record.asset_observation.metadata
    return metadata["withdrawn"].value, metadata["dagster/row_count"].value


def test_the_ui_shows_what_the_command_withdrew(served, command):
    assert command(served.project, "withdraw") == 0
    with ui_of(served.data) as ui:
        assert withdrawn_in_ui(ui) == (1, 3)


@pytest.mark.parametrize("add_fault", [add_unread_file, mistype_toml])
def test_the_sensor_starts_a_run_that_withdraws_and_then_fails(served, add_fault):
    sensor = defs.resolve_sensor_def("register_campaigns")
    (served.data / "dagster").mkdir()
    with ui_of(served.data) as ui:
        with dg.build_sensor_context(ui.instance) as context:
            assert [isinstance(sensor(context), dg.RunRequest) for _ in range(3)] == [False, True, False]
            cause = add_fault(served)
            assert [isinstance(sensor(context), dg.RunRequest) for _ in range(3)] == [False, True, False]
        result = ui.launch("follow_input")
        failures = {event.step_key: event.event_specific_data for event in result.get_step_failure_events()}
        assert cause in failures["withdraw"].user_failure_data.description
        assert withdrawn_in_ui(ui) == (1, 3)
    assert sorted(served.groups()) == ["bob", "cy"]
