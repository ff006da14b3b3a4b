"""The plan as it is published, withdrawn from and rolled back. The models are random draws."""

import hashlib

import pandas as pd
import pytest

from conv_assets.publishing import roll_back, withdraw_opt_outs
from tests.logs import write_logs
from tests.operations.stand_ins import CAMPAIGNS, one_database, random_models, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("random_models", "one_database")
USERS = [f"u{number:03}" for number in range(300)]
SETTINGS = """[audience]
share = 0.3
holdout_share = 0.2
control_share = 0.2
max_per_user = 1
destinations = ["meta"]
"""


def test_the_holdout_is_the_same_next_week_and_who_says_no_leaves_every_list_also_on_rollback(tmp_path):
    def publish(days):
        activity = [(user, day, "page") for user in USERS for day in range(0, days, 6)]
        ads = [("u000", day, "conversion", campaign) for campaign in CAMPAIGNS for day in range(days)]
        users = {"user_id": USERS, "email": [f"{user}@shop.example" for user in USERS]}
        run(project := write_logs(tmp_path, activity, ads, SETTINGS, users=users))
        return project, pd.read_parquet(tmp_path / "output/audiences.parquet")

    def named(user_ids):
        text = "".join(path.read_text() for path in (tmp_path / "output").rglob("*.csv"))
        text += pd.read_parquet(tmp_path / "output/audiences.parquet").to_csv()
        digests = [hashlib.sha256(f"{user}@shop.example".encode()).hexdigest() for user in user_ids]
        return [each for each in (*user_ids, *digests) if each in text]

    _, first = publish(7)
    held = pd.read_csv(tmp_path / "output/holdout/holdout.csv")["user_id"]
    project, second = publish(14)
    assert pd.read_csv(tmp_path / "output/holdout/holdout.csv")["user_id"].equals(held)
    for rows in (first, second):
        assert rows["user_id"].is_unique
        assert rows["user_id"].isin(held).equals(rows["group"] == "holdout")

    in_both = first.merge(second, on=["user_id", "group"])
    leavers = [
        *in_both.groupby("group")["user_id"].min(),
        min(set(held) - {*first["user_id"], *second["user_id"]}),
    ]
    assert len(named(leavers)) == 8
    pd.DataFrame({"user_id": leavers}).to_csv(tmp_path / "input/opt_outs.csv", index=False)
    withdraw_opt_outs(project)
    assert named(leavers) == []
    assert roll_back(project).number == 1
    assert named(leavers) == []
    assert len(pd.read_csv(tmp_path / "output/holdout/exclude_meta.csv")) == len(held) - 2
