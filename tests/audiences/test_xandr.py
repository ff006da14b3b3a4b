from dataclasses import replace

import pandas as pd
import pytest

from conv_assets.audiences.overrides import _check_segments
from conv_assets.audiences.uploads import xandr
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Folder


@pytest.fixture
def write(tmp_path):
    def write(name, ids, *earlier, **settings):
        target = UploadFiles(Folder.at(str(tmp_path / name)), "audience/boots", "audience")
        settings = AudienceSettings(**{"xandr_segment": "5", "xandr_days": 1} | settings)
        people = pd.DataFrame({"user_id": ids, "person_id": ids}, dtype="str")
        written, write.skipped = xandr.FORMAT.write(target, people, settings, earlier)
        return replace(target, written={"xandr": written})

    return write


def lines(files):
    return files.output.read_bytes("xandr.txt").decode().split()


def test_a_list_that_is_too_long_for_one_file_goes_on_in_the_next(write, tmp_path, monkeypatch):
    monkeypatch.setattr(xandr, "_FILE_BYTES", 24)
    write("new", ["100", "200", "300"], write("old", ["100", "200", "9"]))
    assert {path.name: path.read_text() for path in (tmp_path / "new").rglob("*.txt")} == {
        "xandr.txt": "100,5:1440\n200,5:1440\n",
        "xandr-2.txt": "300,5:1440\n9,5:-1\n",
    }


def test_a_user_id_is_a_positive_integer_of_64_bits(write):
    good, bad = ["95", str(2**63 - 1)], ["u1", "0", "-1", "007", "1.5", str(2**63), "1" * 20]
    earlier = write("old", ["u2", "8"], xandr_external_ids=True)
    assert lines(write("new", good + bad, earlier)) == [*(f"{user},5:1440" for user in good), "8,5:-1"]
    assert write.skipped == {"bad_xandr_id": len(bad)}
    assert lines(write("empty", [])) == []


def test_a_code_goes_with_its_member_and_never_shares_a_file_with_an_id(write):
    by_code = {"xandr_segment": "boots", "xandr_member_id": 958}
    first = write("first", ["1", "2"], write("by id", ["3"]), **by_code)
    assert lines(first) == ["1,boots:958:1440", "2,boots:958:1440"]
    assert lines(write("second", ["1"], first, **by_code)) == ["1,boots:958:1440", "2,boots:958:-1"]
    assert xandr.removal_lines(first, pd.Series(["2"])) == ["2,boots:958:-1"]
    assert lines(write("by id again", ["1"], first)) == ["1,5:1440"]


def test_ids_and_codes_cannot_be_mixed():
    def check(campaign_id, segment, control, **more):
        named = {"xandr_segment": segment, "xandr_control_segment": control}
        settings = AudienceSettings(destinations=["xandr"], control_share=0.1, **named, **more)
        _check_segments(settings, {campaign_id: settings})

    check("boots", "12", "13")
    check("12", "12", "12-control")
    check("boots", "12", "boots-control", xandr_member_id=958)
    with pytest.raises(InputError, match=r"has the id 12, and the control group .* the code boots-control"):
        check("boots", "12", "boots-control")
