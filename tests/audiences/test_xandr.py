from dataclasses import replace

import pandas as pd

from conv_assets.audiences.uploads import xandr
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Folder


def test_a_list_that_is_too_long_for_one_file_goes_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(xandr, "_FILE_BYTES", 24)

    def write(name, ids, *earlier):
        target = UploadFiles(Folder.at(str(tmp_path / name)), "audience/boots", "audience")
        settings = AudienceSettings(xandr_segment="5", xandr_days=1)
        written, _ = xandr.FORMAT.write(
            target, pd.DataFrame({"user_id": ids, "person_id": ids}), settings, earlier
        )
        return replace(target, written={"xandr": written})

    write("new", ["100", "200", "300"], write("old", ["100", "200", "9"]))
    assert {path.name: path.read_text() for path in (tmp_path / "new").rglob("*.txt")} == {
        "xandr.txt": "100,5:1440\n200,5:1440\n",
        "xandr-2.txt": "300,5:1440\n9,5:-1\n",
    }
