import re

import pandas as pd
from markupsafe import Markup

from tests.operations.conftest import first_week, second_week, unpublished_week

__all__ = ["first_week", "second_week", "unpublished_week"]


def test_promises_and_what_the_ads_added_are_told_as_the_tables_have_them(second_week):
    html, promised, added = (
        (second_week / "output/report.html").read_text(encoding="utf-8"),
        pd.read_csv(second_week / "output/promised.csv").query("days > 0"),
        pd.read_csv(second_week / "output/incrementality.csv").fillna({"campaign_id": "total"}),
    )
    text = {
        key: Markup(inner.replace("<", " <")).striptags()
        for key, inner in re.findall(r'<section[^>]* id="(?:c-)?([\w-]+)"(.*?)</section>', html, re.S)
    }
    assert len(promised) >= 4 and len(added) >= 5
    for row in promised.itertuples():
        found = re.search(
            rf"{row.as_of} 7 of 28 days (\d+) (\S+) "
            rf"{row.promised_low}.{row.promised_high} so far, of (\S+) (\d+)",
            text[row.campaign_id],
        )
        shown = pd.Series(found.groups(), dtype=float)
        assert (shown - [row.users, row.promised_so_far, row.promised, row.delivered]).abs().max() <= 0.5
    for row in added.itertuples():
        assert row.summary in text[row.campaign_id.replace("total", "together")]
