import csv

import pandas as pd

from conv_assets.project.store import Folder
from conv_assets.project.store.spreadsheet import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+1", "-x", "@a", "\tb", "\rc"]
    frame = pd.DataFrame(
        {"=name": [*risky, "a\r=2", None], "number": -1.5, "mixed": [-2, "-2"] * 4, "id": "-7"}
    )
    write_csv(Folder.at(str(tmp_path)), "table.csv", frame, exact=["id"])
    with (tmp_path / "table.csv").open(newline="") as file:
        names, numbers, mixed, ids = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", *(f"'{text}" for text in risky), "a\r=2", "")
    assert (numbers[1], mixed[1:3], ids[1]) == ("-1.5", ("-2", "'-2"), "-7")
