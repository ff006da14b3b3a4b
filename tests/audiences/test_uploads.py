import hashlib

import pandas as pd
import pytest

from conv_assets.audiences.facts import AudienceFacts, Upload
from conv_assets.audiences.files import write_list_csv
from conv_assets.audiences.uploads import FORMATS
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Folder

ALL = ["google", "meta", "xandr"]
DEVICE = "6D92078A-8246-4BA4-AE5B-76104861E7DC"


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def list_contacts(desk, *rows):
    desk.replace(
        "users",
        pd.DataFrame(
            [(*row, None, None)[:4] for row in rows], columns=["user_id", "email", "phone", "device_id"]
        ),
    )


def test_ids_stay_exact_but_none_reads_as_a_formula(tmp_path):
    ids = pd.Series(
        ["007", "5727816213491965430", "-5", "NA", "=1+1", 'a,"b"', "x\ny", "1,9:0"], name="user_id"
    )
    write_list_csv(Folder.at(str(tmp_path)), "ids.csv", ids.to_frame())
    written = pd.read_csv(tmp_path / "ids.csv", dtype=str, keep_default_na=False)["user_id"]
    assert written.equals(ids.replace("=1+1", "'=1+1"))
    target = UploadFiles(Folder.at(str(tmp_path)), "audience/a", "audience")
    people, settings = ids.to_frame().assign(person_id=ids), AudienceSettings(xandr_external_ids=True)
    assert FORMATS["xandr"].write(target, people, settings, [])[1] == {"bad_xandr_id": 4}
    assert [
        line.partition(",")[0] for line in target.output.read_bytes("xandr.txt").decode().split()
    ] == list(ids[:4])


def test_each_destination_gets_its_own_form_and_nothing_else_holds_contacts(desk, ranked, caplog):
    a, b, c, d, e = ranked[:5]
    list_contacts(
        desk,
        (a, " Ab.Cd+shop@Gmail.com", "+1 415 555 0100", DEVICE),
        (b, "not-an-address", "4155550101", "00000000-0000-0000-0000-000000000000"),
        (c, "c@shop.example"),
        (d, "C@shop.example"),
    )
    audience = desk.build(count=5, destinations=ALL, xandr_days=1)
    files, shared = desk.files(audience), sha("c@shop.example")
    assert files["google.csv"] == f"Email,Phone\n{sha('abcd@gmail.com')},{sha('+14155550100')}\n{shared},\n"
    first = f"{sha('ab.cd+shop@gmail.com')},{sha('14155550100')},{DEVICE.lower()}"
    assert files["meta.csv"] == f"email,phone,madid\n{first}\n{shared},,\n"
    assert files["xandr.txt"].split() == [f"{user},{desk.key}:1440" for user in (a, b, c, d, e)]
    faults = ["bad_email", "phone_without_country_code", "bad_device_id", "no_contact"]
    assert desk.facts(audience).skipped == dict.fromkeys(faults, 1)
    assert AudienceFacts.of(audience).uploads["google"] == Upload(rows=2, users=3, too_small=True)
    assert "phone_region" in caplog.text
    stored = [
        audience.folder.read_frame(name).to_csv()
        for name in audience.folder.files()
        if name.endswith("parquet")
    ]
    elsewhere = "".join([*stored, desk.facts(audience).model_dump_json(), caplog.text]).lower()
    assert not [
        text for text in ("gmail", "4155550101", "not-an", shared, DEVICE.lower()) if text in elsewhere
    ]
    assert list(desk.files(desk.build(count=5, destinations=["meta"]))) == ["audience.csv", "meta.csv"]


def test_nobody_left_out_is_reached_through_another_id(desk, groups):
    (a, b, c, d, *others), held = groups["audience"], groups["control"][0]
    strangers = [f"stranger{k}" for k in range(30)]
    events = desk.read("ad_events")
    converter = events.query("event == 'conversion' and campaign_id == @desk.key")["user_id"].iloc[0]
    desk.replace("opt_outs", {"user_id": [*desk.read("opt_outs")["user_id"], "no-profile", "other"]})
    list_contacts(
        desk,
        *[(a, "a.b@gmail.com", "+14155550100"), ("no-profile", "AB+x@gmail.com")],
        *[(b, "b@shop.example", "+14155550101"), (converter, None, "+1 415-555-0101")],
        *[(c, "c@shop.example", None, DEVICE), (held, None, None, DEVICE.lower())],
        (d, "d@shop.example"),
        *[
            (user, "none@shop.example", f"+121255501{k:02}")
            for k, user in enumerate([*others, "other", *strangers])
        ],
    )
    audience = desk.build(count=30, control_share=0.2, holdout_share=0.2, destinations=["meta"])
    rows = desk.table(audience, "meta.csv")
    assert rows["email"].tolist() == [sha("d@shop.example")] + [""] * len(others)
    assert rows["phone"].tolist() == ["", *(sha(f"121255501{k:02}") for k in range(len(others)))]
    assert desk.facts(audience).skipped == {"shared_with_left_out_user": 3}


@pytest.mark.parametrize("destinations", [ALL, ["meta", "xandr"]])
def test_withdrawn_users_are_in_no_file_even_once_their_contacts_are_erased(desk, groups, destinations):
    (a, twin, c, d, *_), held = groups["audience"], groups["control"][0]
    staying = [(twin, "twin@shop.example", "+14155550100"), (c, "c.c@gmail.com"), (d, "d@shop.example")]
    list_contacts(desk, (a, "a@shop.example", "+14155550100", DEVICE), *staying)
    audience = desk.build(count=30, control_share=0.2, holdout_share=0.2, destinations=destinations)
    assert desk.files(desk.withdraw(audience, ["stranger"])) == desk.files(audience)

    list_contacts(desk, ("outsider", "cc@gmail.com"), *staying)
    amended = desk.withdraw(audience, {a, held, "outsider"})
    files = desk.files(amended)
    assert desk.ids(amended) == desk.ids(audience)[1:]
    assert desk.table(amended)["rank"].tolist() == list(range(1, 30))
    assert files["meta.csv"] == f"email,phone,madid\n{sha('d@shop.example')},,\n"
    if "google" in destinations:
        assert files["google.csv"] == f"Email,Phone\n{sha('d@shop.example')},\n"
    assert [line for line in files.pop("xandr.txt").split() if a in line] == [f"{a},{desk.key}:-1"]
    assert [line for line in files.pop("exclude_xandr.txt").split() if held in line] == [
        f"{held},{desk.key}-control:-1"
    ]
    stored = [
        amended.folder.read_frame(name).to_csv()
        for name in amended.folder.files()
        if name.endswith("parquet")
    ]
    assert not [text for text in [*files.values(), *stored] if a in text or held in text]
    assert (desk.facts(amended).rows, desk.facts(amended).withdrawn) == (29, 1)

    next_week = desk.a_week_old(amended)
    desk.replace("opt_outs", {"user_id": [a]})
    assert f"{a},{desk.key}:-1" in desk.files(desk.build(next_week, destinations=["xandr"]))["xandr.txt"]
