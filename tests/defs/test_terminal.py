"""The end of a run in the terminal."""

from types import SimpleNamespace

from conv_assets.cli import terminal
from conv_assets.report.advice import Recommendation, Status


def advised(campaign_id, status, is_withheld=False):
    result = SimpleNamespace(campaign=SimpleNamespace(id=campaign_id), is_withheld=is_withheld)
    return result, Recommendation(status, "The reason.")


def test_a_few_lines_name_every_campaign_that_needs_action_and_no_other():
    campaigns = [advised(f"trial{number}", Status.TRIAL) for number in range(20)]
    campaigns += [advised("wide", Status.CUT_BACK), advised("good", Status.SPEND)]
    campaigns += [advised(f"bad{number}", Status.HOLD) for number in range(7)]
    campaigns += [advised("leak", Status.HOLD, is_withheld=True)]
    with terminal.console.capture() as printed:
        terminal.show_actions(campaigns)
    assert printed.get().splitlines() == [
        *(f"{name}: The reason." for name in ("leak", "bad0", "bad1", "bad2", "bad3")),
        "Do not spend: bad4, bad5, bad6.",
        "Cut back: wide.",
    ]
