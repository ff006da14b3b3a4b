import pandas as pd
import pyarrow as pa
import pytest

import conv_assets
from conv_assets.project.basics.errors import InputError

ACTIVITY = {"user_id": ["a", "b"], "timestamp": ["2025-01-01", "2025-01-02"]}
STRANGERS = {"user_id": ["x"], "timestamp": ["2025-01-03"], "event": ["conversion"], "campaign_id": ["c"]}
CREATIVES = {"campaign_id": ["c"], "creative_id": ["1"], "text": ["tents"]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"activity": pd.DataFrame(ACTIVITY | {"user_id": ["a", 2]})}, "activity is not a table.*user_id"),
        ({"as_of": "3 March"}, "as_of: '3 March' is not a date"),
        ({"settings": {"seeds": {"horizon": 3}}}, "seeds.horizon"),
        ({"settings": {"storage": {"store": "elsewhere"}}}, "storage is for a data folder"),
        ({"ad_events": pa.table(STRANGERS), "creatives": pa.table(CREATIVES)}, "different user ids"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        conv_assets.fit(**{"activity": pd.DataFrame(ACTIVITY).set_index("user_id")} | given)
