import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.store import Artifact, Folder


def test_a_list_that_is_too_long_for_one_file_goes_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "_XANDR_FILE_BYTES", 20)
    new, old = (
        uploads.xandr_lines(pd.Series(ids), "5", "60") for ids in (["100", "200", "300"], ["100", "9"])
    )
    facts = uploads.write_xandr(folder := Folder.at(str(tmp_path)), "boots", new, old)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*.txt")} == {
        "xandr.txt": "100,5:60\n200,5:60\n",
        "xandr-2.txt": "300,5:60\n9,5:-1\n",
    }
    audience = Artifact("audience/boots", "", folder, meta={"key": "boots", "uploads": {"xandr": facts}})
    assert uploads.read_xandr(audience)["user_id"].tolist() == ["100", "200", "300", "9"]
