"""Slices of several files give the later stages what slices of one file do."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conv_assets import stages
from conv_assets.ingest.logs import segments, slices, weeks
from conv_assets.project import Project, tables


@pytest.mark.slow
def test_taken_over_segments_train_the_same_models(trained, tmp_path, monkeypatch):
    data = shutil.copytree(trained.data, tmp_path / "cut", ignore=shutil.ignore_patterns("store"))
    for log in tables.LOGS:
        rows = pq.read_table(folder := data / "input" / log)
        shutil.rmtree(folder)
        folder.mkdir()
        tens = rows["timestamp"].cast(pa.date32()).cast(pa.int32()).to_numpy() // 10
        for k in np.unique(tens):
            pq.write_table(rows.filter(tens == k), folder / f"{k}.parquet")
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)
    for module in (segments, slices):
        monkeypatch.setattr(module, "SEGMENT_ROWS", 1)
    stages.train(cut := Project.open(data))
    for log, files in {"activity": 2, "ad_events": 3}.items():
        assert max(len(each.sizes) for each in tables.event_slices(cut, log)) == files
        assert max(len(each.sizes) for each in tables.event_slices(trained, log)) == 1

    def results(project):
        stages.build(project, ["response_evaluation"])
        names = [
            "response_evaluation",
            *(f"evaluation/{key}" for key in (project.store.root / "evaluation").children()),
        ]
        return {name: project.store.get(name).folder.read_frame(tables.ROWS) for name in names}

    ours, theirs = results(cut), results(trained)
    assert ours.keys() == theirs.keys() and len(ours) > 2 and len(ours["response_evaluation"])
    for name, frame in ours.items():
        pd.testing.assert_frame_equal(frame, theirs[name])
