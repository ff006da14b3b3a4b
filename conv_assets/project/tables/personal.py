"""Recognises, by their names, the columns that identify a person and so must never be features."""

import re

_PEOPLE = (
    "user|customer|cust|client|visitor|viewer|member|person|contact|subscriber|buyer|shopper|recipient|holder"
    "|owner|lead|billing|shipping|delivery|login|profile|household|guest|patient|spouse"
)
_HASHED = r"(hash(ed)?|sha\d*|md5|raw|lower(case)?)?\d*"
# Matched against the end of a name without its punctuation, so `FirstName` and `billing_first_name` are alike.
_ENDINGS = re.compile(
    "("
    r"e?mail(addr(ess)?)?|phone(num(ber)?|no)?|telefon[eo]?|mobile(num(ber)?|no)|whatsapp"
    rf"|({_PEOPLE}|cookie|session|device|account|loyalty|anonymous|external|crm|advertising|android|pseudo|visit"
    r"|install|instance|order|card|tax|national|license|ramp)(id|uu?id|guid|key|num(ber)?|no|nr|token|ref|hash)"
    r"|cookie|fingerprint|passport|socialsecurity(number)?|(ip|mac|remote)addr(ess)?|forwardedfor"
    rf"|({_PEOPLE})ip|({_PEOPLE}|first|last|full|given|family|middle|sur|fore|nick|maiden|display|screen)name"
    r"|vorname|nachname|voornaam|achternaam|pr[eé]nom|apellidos?|cognome|sobrenome"
    r"|address(line)?|street(name|num(ber)?|line)?|house(num(ber)?|no)|stra(ss|ß)e|hausnummer|adresse?|direcci[oó]n"
    r"|indirizzo|endere[cç]o|latitude|longitude"
    f"){_HASHED}$"
)
# Too short to be told from the end of another word, so they must be the name's last word.
_WORDS = re.compile(
    r"(^|_)(tel|fax|mobile|cell|msisdn|idfa|idfv|ifa|gaid|aaid|m?adid|maid|oaid|imei|imsi|mac|ip(v[46])?|u?uid2?|guid"
    r"|udid|id5(_id)?|[gd]clid|fbclid|msclkid|ttclid|fb[pc]|ssn|iban|[fl]name|addr|apartment|lat|lo?ng?|lat_?lo?ng?)"
    rf"(_?{_HASHED})$|^(name|nom|nombre|nome|naam|first|last|login|token)$"
)


def names_a_person(column: str) -> bool:
    """Return whether a column's name says that it holds an id, contact data, a name or a street address.

    A flag such as `has_email` does not, nor does a coarser fact such as `email_domain` or `address_city`.
    """
    name = re.sub(r"[\W_]+", "_", column.lower()).strip("_")
    if name.startswith(("has_", "is_")):
        return False
    return bool(_ENDINGS.search(name.replace("_", "")) or _WORDS.search(name))
