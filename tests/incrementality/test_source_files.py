"""Whether a conversion that has left the log was corrected, or has aged out with its file."""

import pandas as pd
import pytest

from conv_assets.audiences.incrementality.source_files import were_corrected

MONDAY = pd.Timestamp("2025-03-03")


def file(name, days, reading="plain"):
    """A file of `activity` with a row at noon of each of these days since `MONDAY`."""
    times = (MONDAY + pd.to_timedelta(list(days), "D") + pd.Timedelta(hours=12)).as_unit("us").astype("int64")
    weeks = pd.Series([day // 7 * 7 + (MONDAY - pd.Timestamp(0)).days for day in days]).value_counts()
    described = {"log": "activity", "file": name, "reading": reading, "size": len(times), "conversions": 0}
    return pd.DataFrame(
        {
            "monday": weeks.index,
            "rows": weeks.array,
            "first_us": times.min(),
            "last_us": times.max(),
            **described,
        }
    )


@pytest.mark.parametrize(
    ("now", "corrected_days"),
    [
        pytest.param([file("a", range(27))], [3, 10, 17, 27], id="the file is mended"),
        pytest.param([file("b", range(28, 35))], [], id="the file is deleted"),
        pytest.param([file("a", range(7, 35))], [10, 17, 27], id="the export rolls on"),
        pytest.param([file("a", [0, *range(14, 42)])], [17, 27], id="it rolls on with one old row"),
        pytest.param([file("a", range(14))], [3, 10], id="the file is cut off"),
        pytest.param([file("b", range(35))], [3, 10, 17, 27], id="a new export takes its place"),
        pytest.param([file("b", [1, *range(28, 35)])], [], id="a new week has one late row"),
        pytest.param([file("b", range(35), "other")], [], id="another source has the same days"),
        pytest.param([file("a", range(40, 68), "dmy")], [3, 10, 17, 27], id="its dates are read anew"),
    ],
)
def test_only_a_file_that_still_covers_a_conversion_can_correct_it(now, corrected_days):
    days = pd.Series([3, 10, 17, 27])
    times = MONDAY + pd.to_timedelta(days + 0.5, "D")
    assert (
        days[were_corrected(file("a", range(28)), pd.concat(now), "activity", times)].tolist()
        == corrected_days
    )
