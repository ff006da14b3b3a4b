import pandas as pd
import pytest

from conv_assets.audiences.incrementality.promises import was_shown
from conv_assets.report.outcomes import CampaignOutcome
from conv_assets.report.promises import overall_verdict
from tests.report.made import weeks


@pytest.mark.parametrize(
    ("ad_days", "conversion_days", "shown"),
    [
        ([], [], False),
        ([90, 101], [], True),
        ([106], [], True),
        ([110], [50, 112], False),
        ([90], [91], False),
        ([90], [104], True),
        ([], [50], True),
        ([], [120], False),
    ],
)
def test_a_list_was_shown_if_its_campaign_had_begun_and_was_not_paused(ad_days, conversion_days, shown):
    events = pd.DataFrame({"day": [*ad_days, *conversion_days]})
    events["has_ads"] = events["day"].isin(ad_days)
    assert was_shown({"as_of": 100, "days": 28, "delivered": 0}, events, log_start=0) == shown


@pytest.mark.parametrize(
    ("delivered", "answer"),
    [
        (
            [38, 45, 30],
            "Yes. The audiences delivered 113 converters, where 120 were due. Of 3 campaigns, 3 came",
        ),
        ([2, 80, 40], "Partly."),
        ([20, 22, 25], "No, the total fell short."),
        ([90, 70, 60], "The total was well above them."),
    ],
)
def test_the_verdict_on_all_promises_goes_by_their_total_and_by_their_ranges(delivered, answer):
    outcomes = {str(count): CampaignOutcome(**weeks(0, 0, count, 0)) for count in delivered}
    verdict = overall_verdict(outcomes | {"unshown": CampaignOutcome(**weeks(0, 0, 0, 0, shown=False))})
    assert verdict.text.startswith(answer)
    assert verdict.fell_short == (["2"] if 2 in delivered else [])
