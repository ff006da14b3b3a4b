import sqlite3
import threading

import dagster as dg
import sqlalchemy
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from conv_assets.defs import event_log


def test_kept_connections_lose_no_event_and_the_ui_can_follow_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(event_log, "_TOUCH_SECONDS", 0.01)
    opened, connect = [], sqlite3.connect

    def counted(file, **options):
        opened.append(file)
        return connect(file, **options)

    @dg.op
    def log_partitions(context):
        instance, seen = context.instance, threading.Event()

        def watcher(entry, _cursor):
            if entry.dagster_event and entry.dagster_event.partition == "9":
                seen.set()

        instance.watch_event_logs(context.run_id, None, watcher)
        with monkeypatch.context() as patch, event_log.kept_open(instance, context.run_id):
            patch.setattr(sqlite3, "connect", counted)
            for number in range(10):
                tags = {
                    "dagster/data_version": str(number)
                }  # Dagster looks for their table on a second connection.
                context.log_event(dg.AssetMaterialization("lists", partition=str(number), tags=tags))
            assert seen.wait(60)
        instance.end_watch_event_logs(context.run_id, watcher)

    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        assert (
            dg.GraphDefinition("log", node_defs=[log_partitions])
            .execute_in_process(instance=instance)
            .success
        )
        assert instance.get_materialized_partitions(dg.AssetKey("lists")) == set("0123456789")
    assert len(opened) == 3
    assert type(sqlalchemy.create_engine(f"sqlite:///{tmp_path}/other.db").dialect) is SQLiteDialect_pysqlite
