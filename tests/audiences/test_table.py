from datetime import date

import pandas as pd
import pyarrow.parquet as pq

from conv_assets.audiences.files import write_lists
from conv_assets.audiences.table import write_audience_table
from conv_assets.store import Artifact, Folder


def test_members_and_control_groups_of_all_campaigns_are_one_table(tmp_path):
    def audience(key, members, control=None):
        def frame(ids):
            return pd.DataFrame({"user_id": pd.Series(ids, dtype="str"), "score": 0.5})

        folder, ranked = Folder.at(str(tmp_path / key)), frame(members).assign(rank=lambda f: f.index + 1)
        write_lists(folder, key, ranked, control and frame(control), None)
        return Artifact(f"audience/{key}", key, folder, meta={"key": key, "as_of": 20_000})

    audiences = [audience("tents", ["007"]), audience("empty", []), audience("boots", ["b", "a"], ["c"])]
    ids = {"boots": "Boots & more", "tents": "tents", "empty": "empty"}
    assert write_audience_table(Folder.at(str(tmp_path)), audiences, ids) == 4
    table, day = pq.read_table(tmp_path / "audiences.parquet"), date(2024, 10, 4)
    assert table.column_names == ["as_of", "campaign_id", "user_id", "score", "rank", "group"]
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (day, "Boots & more", "b", 0.5, 1, "audience"),
        (day, "Boots & more", "a", 0.5, 2, "audience"),
        (day, "Boots & more", "c", 0.5, None, "control"),
        (day, "tents", "007", 0.5, 1, "audience"),
    ]
