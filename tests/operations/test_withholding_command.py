"""A real leak in a folder's first run, through the command line and the Dagster UI."""

from dataclasses import replace

import dagster as dg
import pandas as pd
import pytest

from conv_assets.audiences.incrementality.record import LISTS
from conv_assets.examples import SIZES, write_network
from conv_assets.project import Project
from tests.defs.runs import command, ui_of
from tests.operations.helpers import KEY, SETTINGS, members, shown


@pytest.mark.slow
def test_a_leak_is_withheld_until_its_row_of_campaigns_allows_it(tmp_path, capsys):
    write_network(replace(SIZES["tiny"], leak_campaign=0), tmp_path)
    (tmp_path / "settings.toml").write_text(SETTINGS)
    assert not command("run", "--data", tmp_path)
    assert f"{KEY}: Its new list was withheld. Likely leak" in capsys.readouterr().out
    assert not any(KEY in name for name in shown(tmp_path)) and members(tmp_path, "cards-04")
    assert KEY not in set(LISTS.rows(Project.open(tmp_path))["campaign_id"])
    with ui_of(tmp_path) as ui:
        wanted = dg.AssetRecordsFilter(dg.AssetKey("audience"), asset_partitions=[KEY])
        [record] = ui.instance.fetch_observations(wanted, limit=1).records
        assert "audience_allow_leak" in record.asset_observation.metadata["because"].value
        assert ui.metadata("published_output")["withheld"] == [KEY]

    path = tmp_path / "input/campaigns.csv"
    campaigns = pd.read_csv(path)
    campaigns.assign(audience_allow_leak=campaigns["campaign_id"].map({KEY: "true"})).to_csv(
        path, index=False
    )
    assert not command("run", "--data", tmp_path)
    assert members(tmp_path) and "because allow_leak is set" in capsys.readouterr().out
