from datetime import date

import pandas as pd
import pyarrow.parquet as pq

from conv_assets.audiences.files import GROUPS, describe_lists, write_lists
from conv_assets.audiences.table import write_audience_table
from conv_assets.project.store import Artifact, Folder


def test_members_and_control_groups_of_all_campaigns_are_one_table(tmp_path):
    ids = {"boots": "Boots & more", "tents": "tents", "empty": "empty"}

    def audience(key, *groups):
        frames = (pd.DataFrame({"user_id": pd.Series(ids, dtype="str"), "score": 0.5}) for ids in groups)
        lists, folder = dict(zip(GROUPS.values(), frames, strict=False)), Folder.at(str(tmp_path / key))
        lists["rows.parquet"]["rank"] = lists["rows.parquet"].index + 1
        write_lists(folder, f"audience/{key}", lists)
        facts = {"key": key, "as_of": 20_000, "model": "local", "eligible": 9, "last_week": None}
        facts |= {
            "campaign_id": ids[key],
            "left_out": {},
            "uploads": {},
            "skipped": {},
            **describe_lists(lists),
        }
        return Artifact(f"audience/{key}", key, folder, meta=facts)

    audiences = [
        audience("tents", ["007"]),
        audience("empty", []),
        audience("boots", ["b", "a"], ["c"], ["d"]),
    ]
    assert write_audience_table(Folder.at(str(tmp_path)), audiences, ids) == 5
    table, day = pq.read_table(tmp_path / "audiences.parquet"), date(2024, 10, 4)
    assert table.column_names == ["as_of", "campaign_id", "user_id", "score", "rank", "group"]
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (day, "Boots & more", "b", 0.5, 1, "audience"),
        (day, "Boots & more", "a", 0.5, 2, "audience"),
        (day, "Boots & more", "c", 0.5, None, "control"),
        (day, "Boots & more", "d", 0.5, None, "holdout"),
        (day, "tents", "007", 0.5, 1, "audience"),
    ]
