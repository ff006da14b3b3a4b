"""A refresh under a budget, in which one campaign waits for a training."""

from datetime import date

import pandas as pd
import pytest

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.publishing import History
from conv_assets.stages import Runner, RunOptions
from tests.operations.helpers import copy_of, with_settings


def sizes(project):
    audiences = map(AudienceFacts.of, History.read(project).in_service.audiences)
    return pd.Series({facts.campaign_id: facts.rows for facts in audiences})


@pytest.mark.slow
def test_a_campaign_that_waits_keeps_its_share_of_the_budget(first_week, tmp_path):
    project = with_settings(copy_of(first_week, tmp_path / "data"), "budget = 100\ncost_per_user = 1\n")
    Runner(project, RunOptions.refresh(date(2025, 2, 25))).run_and_publish(True)
    before = sizes(project)
    largest = before.idxmax()
    file = project.data / "input/campaigns.csv"
    campaigns = pd.read_csv(file)
    campaigns.loc[campaigns["campaign_id"] == largest, "horizon_days"] = 14
    campaigns.to_csv(file, index=False)

    Runner(project, RunOptions.refresh(date(2025, 2, 26))).run_and_publish(True)
    assert len(History.read(project).in_service.waiting) == 1
    assert sizes(project)[largest] >= 0.8 * before[largest] > 0
    assert sizes(project).sum() <= 100
