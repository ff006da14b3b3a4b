"""Nothing that identifies a person is a feature."""

import pyarrow as pa

from conv_assets.features.demographics import describe
from conv_assets.features.text import Tokeniser
from conv_assets.response.labels import read_views
from tests.response.logs import label, week, write

PERSONAL = """customer_email idfa ip client_ip ipaddress first_name firstname billing_last_name name surname vorname
    username street shipping_address1 address_line_2 loyalty_card_number cookie_id user_pseudo_id gclid
    email_sha256 mobile_number ssn latitude"""
HARMLESS = """has_email email_domain address_city country zip device_type is_mobile site_name placement_id
    household_size membership_tier browser age_band ownership"""


def test_a_user_is_described_by_no_name_id_or_address():
    cells = {name: ["olga"] for name in f"{PERSONAL} {HARMLESS}".split()}
    cells |= {"home": ["12 Elm Street"], "wohnort": ["Hauptstraße 5"], "seen_at": ["10.0.0.1"]}
    [row] = describe(pa.table({"user_id": ["u"], **cells}), Tokeniser()).drop_columns("user_id").to_pylist()
    assert set(row.values()) - {""} == {f"{name}=olga" for name in HARMLESS.split()}


def test_the_click_model_sees_no_name_id_or_address(tmp_path):
    events = week(0, 600)
    number = events["user_id"].str[4:].astype(int) % 100
    events = events.assign(
        user_id="user" + number.astype(str),
        **dict.fromkeys(("customer_email", "idfa", "ip", "first_name", "marketing_consent", "browser"), "x"),
        contact="ann" + (number % 3).astype(str) + "@example.com",
        origin="10.0.0." + (number % 3).astype(str),
        xref=(number * 7919).astype(str),
    )
    fields = read_views(label(write(tmp_path, {"log": events})).store.get("labelled_impressions")).fields
    assert {name for name in fields if name in events} == {"campaign_id", "site", "browser"}
