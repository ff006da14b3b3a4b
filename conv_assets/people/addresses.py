"""One email, phone or device id, as a company stores it, in the forms that Google and Meta match on."""

import base64
import hashlib
import re
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it is slow to load, and most runs meet no phone number
    import phonenumbers

Forms = tuple[str | None, str | None, str | None]
"""Google's form, Meta's form, and what is wrong if there is neither."""

_EMAIL = re.compile(r"[^\s@<>(),;:\"\\]+@(?:[\w-]+\.)+[\w-]{2,}")
_EMAIL_WRAPPER = re.compile(r"(?:[^<>@]*<)?\s*(?:mailto:)?([^<>]*?)\.?\s*>?[,;]?")
"""As in `Ann Lee <ann@shop.example>` and `mailto:ann@shop.example`."""
_HEX_DIGEST = re.compile(r"(?:0x|\\x|sha-?256:)?([0-9a-f]{64})", re.I)
_BASE64_DIGEST = re.compile(r"[\w+/-]{43}=", re.A)
_SCIENTIFIC = re.compile(r"(\+?\d)[.,](\d+)[eE]\+?(\d\d?)")
_EXIT_CODE = re.compile(r"^[\s(]*(\+[\s(]*00|00|011)")
_OLD_MEXICAN_MOBILE = re.compile(r"(?:1|04[45])(\d{10})")
"""Mexico gave up these prefixes in 2019. The ten digits after them are still the number."""
_MEXICO = 52
_FEWEST_DIGITS_ABROAD = 12
"""With fewer, a national number with one digit too many would often be a stranger's in another country."""


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


_NOBODY = {"0" * 64} | {
    _hashed(spelling)
    for blank in ("", " ", "-", "0", "NaN", "None", "null", "N/A", "NA", "undefined", "unknown", r"\N")
    for spelling in (blank, blank.lower(), blank.upper())
}
"""What an export that hashes every cell makes of an empty one."""


def _tidy(given: str) -> str:
    """Without what copying and spreadsheets add: invisible marks, wide letters, and quotes around it all."""
    if not given.isascii():
        given = "".join(c for c in unicodedata.normalize("NFKC", given) if unicodedata.category(c) != "Cf")
    return given.strip().removeprefix('="').strip("'\"").strip()


def _given_digest(text: str, fault: str) -> Forms | None:
    """The forms of a cell that is a SHA-256 already, in hex or Base64. None for any other cell.

    Nothing shows how the contact was spelt before it was hashed, so both platforms get the same digest.
    """
    if "@" in text:
        return None
    if found := _HEX_DIGEST.fullmatch(text):
        digest = found[1].lower()
    elif _BASE64_DIGEST.fullmatch(text):
        digest = base64.urlsafe_b64decode(text).hex()
    else:
        return None
    return (None, None, fault) if digest in _NOBODY else (digest, digest, None)


def email_forms(given: str) -> Forms:
    """Both are the SHA-256 of the lowercase address. Google's has no dots or `+suffix` in a Gmail name."""
    if forms := _given_digest(text := _tidy(given), "bad_email"):
        return forms
    if not _EMAIL.fullmatch(email := text.lower()):
        found = _EMAIL_WRAPPER.fullmatch(email)
        email = found[1] if found and _EMAIL.fullmatch(found[1]) else ""
    name, _, domain = email.partition("@")
    if domain in ("gmail.com", "googlemail.com"):
        name = name.partition("+")[0].replace(".", "")
    if not name:
        return None, None, "bad_email"
    digest, canonical = _hashed(email), f"{name}@{domain}"
    return digest if canonical == email else _hashed(canonical), digest, None


def _readings(text: str, region: str | None) -> Iterator["phonenumbers.PhoneNumber"]:
    """The numbers that the text may stand for, likeliest first.

    It is read as dialled in the region, then with `00` or `011` for `+`. Last, if there is a region, digits
    that are too many for it may be a number in use abroad whose `+` a spreadsheet has dropped.
    """
    import phonenumbers

    digits = re.sub(r"\D", "", text)
    bare = f"+{digits}" if region and "+" not in text and len(digits) >= _FEWEST_DIGITS_ABROAD else ""
    # In much of the world 011 begins a national number, so it stands for `+` only beside a known region.
    dialled = _EXIT_CODE.sub("+", text) if region or not digits.startswith("011") else text
    for spelling in dict.fromkeys([text, dialled, bare]):
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(spelling, region)
            national = phonenumbers.national_significant_number(number)
            if number.country_code == _MEXICO and (old := _OLD_MEXICAN_MOBILE.fullmatch(national)):
                number = phonenumbers.PhoneNumber(_MEXICO, int(old[1]))
            length = phonenumbers.is_possible_number_with_reason(number)
            if length == phonenumbers.ValidationResult.IS_POSSIBLE and (
                spelling != bare or phonenumbers.is_valid_number(number)
            ):
                yield number


def phone_forms(given: str, region: str | None) -> Forms:
    """Both are the SHA-256 of the E.164 number: Google's with its `+`, Meta's without.

    `region` is the country of numbers that name none. Without it, only `+` or `00` shows a country's code.
    """
    import phonenumbers

    if forms := _given_digest(text := _tidy(given), "bad_phone"):
        return forms
    text = re.sub(r"^(\+?\d+)[.,]00?$", r"\1", text)
    if (found := _SCIENTIFIC.fullmatch(text)) and len(found[2]) == int(found[3]):
        text = found[1] + found[2]
    if re.search(r"\d[eE]\+?\d", text):  # a spreadsheet has rounded it
        return None, None, "bad_phone"
    readings = list(_readings(text, region))
    if not readings:
        is_national = not region and not re.search(r"\+|^\W*00", text) and re.search(r"\d\D*\d\D*\d", text)
        return None, None, "phone_without_country_code" if is_national else "bad_phone"
    # The library knows which ranges are in use, but not those opened since its release.
    number = max(readings, key=phonenumbers.is_valid_number) if len(readings) > 1 else readings[0]
    e164 = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    return _hashed(e164), _hashed(e164[1:]), None


def device_forms(given: str) -> Forms:
    """Only Meta takes an advertising id: in lowercase, with its hyphens, and not hashed.

    A device whose owner refuses tracking reports zeros.
    """
    with suppress(ValueError):
        if (device := uuid.UUID(_tidy(given))).fields[:2] != (0, 0):
            return None, str(device), None
    return None, None, "bad_device_id"
