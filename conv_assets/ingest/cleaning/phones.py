"""Phone numbers in one spelling, for exports in which a phone may be all that identifies a buyer."""

import re
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

from conv_assets.ingest.cleaning import values
from conv_assets.ingest.columns import Layout, squashed

_FEWEST_DIGITS = 7
_FEWEST_DIGITS_WITH_COUNTRY_CODE = 11


def with_standard_phones(cells: pa.Table, layout: Layout) -> pa.Table:
    """Return the cells of a batch with the feed's phone columns respelt by `standard_phone`.

    The number of a gift's recipient is blanked, since it would make one person of the buyer and the recipient.
    It stays only if nothing else identifies the order's buyer.
    """

    def first_filled(positions: list[int]) -> list[str]:
        texts = [""] * len(cells)
        for position in positions:
            column = cells[position].cast(pa.string()).fill_null("").to_pylist()
            texts = [text or cell.strip() for text, cell in zip(texts, column, strict=True)]
        return texts

    def named(*names: str) -> list[int]:
        return [position for position, _ in layout.find(filter(None, names))]

    for phone in layout.feed.phones:
        for position in set(named(phone.column)) & set(layout.used):
            numbers = list(
                map(standard_phone, first_filled([position]), first_filled(named(*phone.countries)))
            )
            if phone.holder:
                other_ids = [i for i, _ in layout.known.get("user_id", []) if i != position]
                people = map(first_filled, (named(phone.holder), named(phone.buyer), other_ids))
                for row, (holder, buyer, other_id) in enumerate(zip(*people, strict=True)):
                    if other_id and holder and buyer and squashed(holder) != squashed(buyer):
                        numbers[row] = None
            cells = cells.set_column(position, cells.column_names[position], pa.array(numbers, pa.string()))
    return cells


@lru_cache(maxsize=1 << 16)
def standard_phone(typed: str, country: str) -> str | None:
    """Return the number in E.164, or only its digits if its country code cannot be told.

    `country` is an ISO code such as `US`, or blank. Filler such as `n/a` or `0000000000` gives None. A number
    that a spreadsheet has rounded is returned as it is, so that it is refused like any rounded id.
    """
    if re.fullmatch(values.ROUNDED, typed):
        return typed
    typed = re.sub(r"^(\+?\d+)\.0$", r"\1", typed.lstrip("'=\"").rstrip('"'))
    digits = re.sub(r"\D", "", typed)
    if len(digits) < _FEWEST_DIGITS or len(set(digits)) == 1:
        return None

    import phonenumbers  # It is slow to load, and most inputs have no phone number.

    readings = []
    # A spreadsheet drops the plus sign, and some people dial 00 for it.
    international = f"+{digits.removeprefix('00')}" if len(digits) >= _FEWEST_DIGITS_WITH_COUNTRY_CODE else ""
    for spelling in (typed, international):
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(spelling, country.upper() or None)
            if phonenumbers.is_valid_number(number):
                return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
            if spelling == typed and phonenumbers.is_possible_number(number):
                readings.append(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164))
    return readings[0] if readings else digits
