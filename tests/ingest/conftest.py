import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conv_assets.ingest import read_table
from conv_assets.project import Project, tables
from conv_assets.project.tables.facts import LogFacts, TableFacts


class Data:
    """A data folder to put files in and read clean rows from."""

    def __init__(self, path: Path):
        self.path = path
        (path / "input").mkdir(parents=True)

    def put(self, name, content):
        path = self.path / "input" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | pa.Table):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def settings(self, text):
        (self.path / "settings.toml").write_text(text)

    @property
    def project(self):
        return Project.open(self.path)

    def ingest(self, name):
        return read_table(self.project, name)

    def facts(self, name):
        return (LogFacts if name in tables.LOGS else TableFacts).of(self.ingest(name))

    def stored(self, name, *columns):
        """Sorted tuples of the named columns, or of all. Times are ISO text."""
        project = self.project
        table = project.store.get(name)
        pieces = tables.event_slices(project, name) if name in tables.LOGS else [table]
        files = [
            piece.folder.read_table(file)
            for piece in pieces
            for file in piece.folder.files()
            if file.startswith("rows")
        ]
        rows = [row for file in files for row in file.to_pylist()]
        for row in rows:
            if "timestamp" in row:
                row["timestamp"] = pd.Timestamp(row["timestamp"]).isoformat()
        return sorted((tuple(row.get(column) for column in columns or row) for row in rows), key=repr)

    def rows(self, name, *columns):
        facts = self.facts(name)
        assert facts.read == facts.rows + sum(facts.dropped.values())
        assert all(count > 0 for count in facts.dropped.values())
        return self.stored(name, *columns)

    def forget(self):
        shutil.rmtree(self.path / "store")


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path / "data")


@pytest.fixture(scope="session")
def new_data(tmp_path_factory):
    return lambda: Data(tmp_path_factory.mktemp("data"))
