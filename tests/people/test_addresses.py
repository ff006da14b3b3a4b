import base64
import hashlib

import pytest

from conv_assets.people.addresses import device_forms, email_forms, phone_forms


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    "given",
    [
        " Ab.Cd+shop@Gmail.com",
        "mailto:ab.cd+shop@gmail.com",
        '"Cd, Ab" <AB.CD+shop@gmail.com>',
        "<ab.cd+shop@gmail.com>",
        "'ab.cd+shop@gmail.com'",
        "ab.cd+shop@gmail.com;",
        "\u200bab.cd+shop\uff20gmail.com\u00a0",
    ],
)
def test_an_email_is_found_in_what_surrounds_it(given):
    assert email_forms(given) == (sha("abcd@gmail.com"), sha("ab.cd+shop@gmail.com"), None)


def test_other_emails():
    assert email_forms("a.b+c@shop.example")[0] == sha("a.b+c@shop.example")
    assert email_forms("o'neil@shop.example")[0] == sha("o'neil@shop.example")
    bad = ["n/a", "a@b", "a b@c.example", "a@@b.example", "+x@gmail.com", "a@b.example; c@d.example"]
    bad += ["A <a@b.example>, C <c@d.example>", hashlib.md5(b"a@b.example").hexdigest()]
    assert {email_forms(each) for each in bad} == {(None, None, "bad_email")}


def test_a_digest_is_passed_on_unless_it_is_of_an_empty_cell():
    digest = sha("ann@shop.example")
    encoded = [code(bytes.fromhex(digest)).decode() for code in (base64.b64encode, base64.urlsafe_b64encode)]
    for given in (digest, f" {digest.upper()} ", f"0x{digest}", f"\\x{digest}", *encoded):
        assert email_forms(given) == phone_forms(given, "US") == (digest, digest, None)
    for blank in ("", "null", "NULL", "nan"):
        assert email_forms(sha(blank)) == (None, None, "bad_email")
        assert phone_forms(sha(blank), None) == (None, None, "bad_phone")


@pytest.mark.parametrize(
    ("given", "region", "expected"),
    [
        ("+1 (415) 555-0100", None, "+14155550100"),
        ("'+1 415 555 0100 ext. 12", None, "+14155550100"),
        ('="+14155550100"', None, "+14155550100"),
        ("\u202a+1 415\u2011555\u20110100\u202c", None, "+14155550100"),
        ("tel:+1-415-555-0100", "GB", "+14155550100"),
        ("14155550100.0", "US", "+14155550100"),
        ("1.4155550100E+10", "US", "+14155550100"),
        ("011 1 415 555 0100", "GB", "+14155550100"),
        ("0044 20 7946 0000", None, "+442079460000"),
        ("0044 20 7946 0000", "US", "+442079460000"),
        ("(0044) 20 7946 0000", "AU", "+442079460000"),
        ("0011 44 20 7946 0000", "AU", "+442079460000"),
        ("+0044 20 7946 0000", None, "+442079460000"),
        ("+44 (0)20 7946 0000", "US", "+442079460000"),
        ("442079460000", "US", "+442079460000"),
        ("020 7946 0000", "GB", "+442079460000"),
        ("0113 496 0000", "GB", "+441134960000"),
        ("+521 55 1234 5678", None, "+525512345678"),
        ("00521 55 1234 5678", "US", "+525512345678"),
        ("5215512345678", "MX", "+525512345678"),
        ("044 55 1234 5678", "MX", "+525512345678"),
        ("415 555 0100", None, "phone_without_country_code"),
        ("0113 496 0000", None, "phone_without_country_code"),
        ("555 0100", "US", "bad_phone"),
        ("415 555 01000", "US", "bad_phone"),
        ("+1 415", None, "bad_phone"),
        ("1.41556E+10", "US", "bad_phone"),
        ("none", None, "bad_phone"),
    ],
)
def test_phones(given, region, expected):
    forms = (sha(expected), sha(expected[1:]), None) if expected[0] == "+" else (None, None, expected)
    assert phone_forms(given, region) == forms


def test_a_device_id_gets_its_hyphens():
    device = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
    for given in (device, f" {device.upper()}", device.replace("-", ""), f"{{{device}}}"):
        assert device_forms(given) == (None, device, None)
    for given in ("00000000-0000-0000-0000-000000000000", "0" * 32, device[:-1], "unknown"):
        assert device_forms(given) == (None, None, "bad_device_id")
