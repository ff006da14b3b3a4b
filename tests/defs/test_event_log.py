import queue

import dagster as dg

from conv_assets.defs.event_log import reusing_engines


def test_the_ui_hears_of_each_event_while_the_runs_database_stays_open(tmp_path):
    heard = queue.Queue()
    with dg.DagsterInstance.from_config(str(tmp_path)) as ours, reusing_engines(ours):
        run = ours.add_run(dg.DagsterRun("job"))
        ours.report_engine_event("before", run)
        with dg.DagsterInstance.from_config(str(tmp_path)) as ui:
            ui.watch_event_logs(run.run_id, None, lambda event, _: heard.put(event.dagster_event.message))
            for message in ("first", "second"):
                ours.report_engine_event(message, run)
                while heard.get(timeout=60) != message:
                    pass
            assert len(ui.all_logs(run.run_id)) == 3
