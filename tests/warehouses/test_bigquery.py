"""What a read of BigQuery costs. The emulator bills nothing, so the tests look at what the client asks for."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from conv_assets.project.basics.errors import InputError
from tests.warehouses.warehouses import LOGIN, on

pytestmark = on("bigquery")
START = datetime(2025, 1, 6, 12, tzinfo=UTC)


def visits(days):
    times = [None if day is None else START + timedelta(days=day) for day in days]
    return {"user_id": [f"u{day}" for day in days], "timestamp": pa.array(times, pa.timestamp("us", "UTC"))}


class Meter:
    """Notes the queries, and the rows that the Storage Read API sends, while a table is ingested."""

    def __init__(self, data):
        self.data = data

    def ingest(self, table):
        from google.cloud import bigquery, bigquery_storage

        self.queries, self.sessions, self.pages = [], [], []
        with pytest.MonkeyPatch.context() as patch:
            for owner, name, note in (
                (bigquery.Client, "query", self.queries),
                (bigquery_storage.BigQueryReadClient, "create_read_session", self.sessions),
                (pa.ipc, "read_record_batch", self.pages),
            ):
                patch.setattr(owner, name, self._noting(getattr(owner, name), note))
            return self.data.rows(table, "user_id")

    @staticmethod
    def _noting(method, results):
        def noting(*args, **options):
            results.append(result := method(*args, **options))
            return result

        return noting

    @property
    def rows_sent(self):
        return sum(map(len, self.pages))

    @property
    def tables_read(self):
        return sorted(session.table.rpartition("/")[2] for session in self.sessions)


def test_a_year_in_a_plain_table_is_read_once_and_again_only_after_a_change(warehouse, data):
    warehouse.append("events", visits(range(0, 365, 5)))
    data.settings(warehouse.source('from_table = "lake.events"', 'table = "activity"'))
    meter = Meter(data)
    assert (len(meter.ingest("activity")), meter.tables_read, meter.queries) == (73, ["events"], [])
    assert (len(meter.ingest("activity")), meter.tables_read) == (73, [])
    warehouse.append("events", visits([1]))
    assert len(meter.ingest("activity")) == 74


@pytest.mark.parametrize(("unit", "sent_again"), [("DAY", 1 + 2 + 2), ("MONTH", 1 + 5 + 6)])
def test_only_the_changed_and_the_recent_partitions_are_read_again(warehouse, data, unit, sent_again):
    """There is a row in each of 14 weeks, from January to the start of April, and one without a time."""
    warehouse.append("events", visits([None, *range(0, 98, 7)]), unit)
    source = warehouse.source('from_table = "events"', 'table = "activity"', "late_days = 7")
    data.settings(f"[ingest]\nmax_bad_share = 0.5\n{source}")
    meter = Meter(data)
    assert (len(meter.ingest("activity")), meter.rows_sent) == (14, 15)
    assert ["INFORMATION_SCHEMA.PARTITIONS" in job.query for job in meter.queries] == [True]
    warehouse.append("events", visits([8]))
    assert (len(meter.ingest("activity")), meter.rows_sent) == (15, sent_again)


def ga4_day(day, users):
    def event(user):
        page = {"key": "page_location", "value": {"string_value": f"https://shop.example/{user}"}}
        time = int((START + timedelta(days=day)).timestamp()) * 10**6
        return {
            "user_pseudo_id": user,
            "event_timestamp": time,
            "event_name": "page_view",
            "event_params": [page],
        }

    return pa.Table.from_pylist([event(user) | {"unused": "wide"} for user in users])


def test_each_day_of_ga4_is_read_once_and_the_final_table_replaces_the_intraday_one(warehouse, data):
    for name, day, users in (("20250106", 0, "a"), ("20250113", 7, "b"), ("intraday_20250114", 8, "cx")):
        warehouse.append(f"events_{name}", ga4_day(day, users))
    warehouse.append("pseudonymous_users_20250106", {"pseudo_user_id": ["z"]})
    data.settings(warehouse.source('from_table = "lake.events_*"', 'preset = "ga4"'))
    meter = Meter(data)
    assert (meter.ingest("activity"), meter.rows_sent, meter.queries) == ([(user,) for user in "abcx"], 4, [])
    assert "unused" not in meter.pages[0].schema.names
    warehouse.append("events_20250114", ga4_day(8, "cd"))
    assert (meter.ingest("activity"), meter.tables_read) == (
        [(user,) for user in "abcd"],
        ["events_20250114"],
    )
    assert data.stored("activity", "url")[0] == ("https://shop.example/a",)


def test_the_cap_counts_what_is_not_cached_and_stops_before_any_read(warehouse, data, monkeypatch):
    monkeypatch.setattr(warehouse.api.Table, "num_bytes", 600 * 10**9)
    for day in (6, 7):
        warehouse.append(f"events_2025010{day}", visits([day]))
    source, meter = warehouse.source('from_table = "events_*"', 'table = "activity"'), Meter(data)
    data.settings(source)
    with pytest.raises(InputError, match=r"has 1,200 GB to read, and its source's max_gigabytes is 1000"):
        meter.ingest("activity")
    assert meter.sessions == []
    data.settings(source + "max_gigabytes = 1200")
    assert len(meter.ingest("activity")) == 2
    warehouse.append("events_20250108", visits([8]))
    data.settings(source)
    assert (len(meter.ingest("activity")), meter.tables_read) == (3, ["events_20250108"])


@pytest.mark.parametrize("origin", ['query = "SELECT * FROM events -- all of it"', 'from_table = "shown"'])
def test_a_query_or_a_view_is_one_capped_scan(warehouse, data, monkeypatch, origin):
    from google.api_core.exceptions import InternalServerError

    warehouse.append("events", visits(range(0, 70, 7)))
    warehouse.query("CREATE VIEW lake.shown AS SELECT * FROM lake.events")
    data.settings(warehouse.source(origin, 'table = "activity"', "max_gigabytes = 2.5"))
    meter = Meter(data)
    assert len(meter.ingest("activity")) == 10
    assert [int(job.maximum_bytes_billed) for job in meter.queries if not job.dry_run] == [2_500_000_000]

    def refuse(job):
        raise InternalServerError("Query exceeded limit", errors=[{"reason": "bytesBilledLimitExceeded"}])

    monkeypatch.setattr(warehouse.api.QueryJob, "result", refuse)
    with pytest.raises(InputError, match="more than its source's max_gigabytes"):
        data.ingest("activity")


def test_rows_that_a_policy_hides_are_not_taken_for_a_broken_read(warehouse, data, monkeypatch):
    warehouse.append("events", visits([0, 1]))
    monkeypatch.setattr(warehouse.api.Table, "num_rows", 50)
    data.settings(warehouse.source('from_table = "events"', 'table = "activity"'))
    assert len(data.rows("activity")) == 2


def test_an_emulator_without_the_storage_api(warehouse, data, monkeypatch):
    monkeypatch.delenv("BIGQUERY_STORAGE_EMULATOR_HOST")
    warehouse.append("events", visits([0, 20]), "DAY")
    data.settings(warehouse.source('from_table = "events"', 'table = "activity"'))
    assert data.rows("activity", "user_id") == [("u0",), ("u20",)]


def test_faults_in_the_set_up_are_named(warehouse, data, monkeypatch):
    def fault(table):
        data.settings(warehouse.source(f'from_table = "{table}"', 'table = "users"'))
        with pytest.raises(InputError, match=r"The bigquery database in \$SHOP_DB") as raised:
            data.ingest("users")
        return str(raised.value)

    assert "Not found" in fault("absent") and "acme" not in fault("absent")
    assert "no table that matches absent_*" in fault("absent_*")
    monkeypatch.setenv(LOGIN, warehouse.login.partition(".")[0])
    assert "needs a dataset" in fault("users")
    # Google's search for credentials ends at the missing file that the fixture names, before any request.
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")
    assert "absent.json was not found" in fault("lake.users")
