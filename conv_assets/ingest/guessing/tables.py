"""Decides which tables a file fills, or which column it lacks to fill any."""

from conv_assets.ingest.guessing import consent, logs, products, roles
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.guess import Guess, NoTableError
from conv_assets.ingest.guessing.links import identities_source
from conv_assets.ingest.guessing.neighbours import Neighbours
from conv_assets.ingest.guessing.orders import find_order
from conv_assets.ingest.guessing.people import PersonColumns, infer_people
from conv_assets.ingest.guessing.presets import preset_of
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.shape import Shape

_NO_PERSON = "no column names the user: an id, an email address, a phone number or a cookie"
_NO_TIME = "no column holds a date or a time"


def guess_sources(sample: FileSample, neighbours: Neighbours) -> list[Guess]:
    """Return the sources that read a file. Raises `NoTableError` if it fits no table.

    Each of the functions that are tried returns no source for a file of another kind.
    """
    shape = Shape(sample)
    guesses = (
        _opt_outs(shape)
        or _preset(sample)
        or _products(shape, neighbours)
        or _identities(shape)
        or _consent_log(shape)
        or _users(shape, neighbours)
        or _log(shape, neighbours)
    )
    for guess in guesses:
        encoding, header = sample.reading.get("encoding"), sample.reading.get("header")
        guess.set("encoding", encoding, "The file is not UTF-8. This is what Excel on Windows writes.")
        guess.set("header", header, "The file has no header, so its first line is data too.")
    return guesses


def _opt_outs(shape: Shape) -> list[Guess]:
    sample, ids = shape.sample, shape.people.ids_and_cookie
    if not shape.is_named_for("opt_outs"):  # A file of that name is read as opt-outs in any case.
        answers = consent.answer_column(sample)
        if shape.holds_orders or (answers and consent.gives_consent(sample, answers)):
            return []
        if not sample.is_named(roles.OPT_OUT_FILES):
            return consent.marked_opt_out_sources(sample, ids) if ids else []
    if not ids:
        ids = sample.columns if len(sample.columns) == 1 else sample.candidates(roles.ROW_ID)[:1]
    if not ids:
        raise NoTableError(f"It looks like a list of opt-outs, but {_NO_PERSON}.")
    return consent.opt_out_sources(ids)


def _preset(sample: FileSample) -> list[Guess]:
    preset = preset_of(sample)
    if not preset:
        return []
    guess = Guess({"preset": preset})
    if preset == "cm360":
        guess.doubts.append("Which Activity IDs are conversions? List them, as in conversions = [4455].")
    return [guess]


def _products(shape: Shape, neighbours: Neighbours) -> list[Guess]:
    if not shape.lists_products:
        return []
    guess = None if shape.is_named_for("campaigns") else products.creatives_source(shape.sample)
    guess = guess or products.campaigns_source(shape.sample, neighbours)
    return [guess] if guess else []


def _identities(shape: Shape) -> list[Guess]:
    if shape.holds_events or shape.is_named_for("activity", "users"):
        return []
    guess = identities_source(shape.sample, shape.people, shape.time)
    return [guess] if guess else []


def _consent_log(shape: Shape) -> list[Guess]:
    """Read a file of statements of consent as such. It has a person and a time, but it is no activity."""
    sample = shape.sample
    if not shape.may_be_consent_log:
        return []
    answers = consent.answer_column(sample)
    if answers and consent.holds_only_answers(sample, answers):
        return consent.answer_sources(sample, shape.people, shape.consent_time, answers)
    has_other_events = shape.holds_events and (shape.event is None or shape.event.distinct_ids > 1)
    if has_other_events and not sample.is_named(roles.CONSENT_FILES):
        return []
    if shape.consent_time and consent.consent_columns(sample) and not shape.is_named_for("activity"):
        return consent.user_sources(sample, shape.people, shape.consent_time)
    return []


def _users(shape: Shape, neighbours: Neighbours) -> list[Guess]:
    if not shape.lists_people:
        return []
    people = shape.people
    customer, row_id = people.customer, shape.sample.filled(roles.ROW_ID)
    if not customer and row_id and neighbours.know_people_by(row_id, next(iter(people.emails), None)):
        customer = row_id
    customers = [customer] if customer else []
    if people.emails and neighbours.know_only_emails and not shape.is_named_for("users"):
        ids = people.contacts + customers
    else:
        ids = customers + people.contacts
    users = Guess.for_table(
        "users", user_id=ids or people.anonymous, email=people.emails, phone=people.phones
    )
    users.doubts += people.doubts
    if not shape.is_named_for("users"):
        users.doubts += consent.consent_doubts(consent.consent_columns(shape.sample))
    if not ids or not people.anonymous or people.anonymous.is_named("device"):
        return [users]
    links = Guess.for_table("identities", user_id=ids, other_id=people.anonymous)
    links.set("only", {"user_id": "*", "other_id": "*"})
    return [users, links]


def _log(shape: Shape, neighbours: Neighbours) -> list[Guess]:
    sample, people, time = shape.sample, shape.people, shape.time
    if time and not people.main:
        people = infer_people(sample, time, find_order(sample, time, None))
    if not (time and people.main):
        raise NoTableError(_what_is_missing(shape, people))
    order = find_order(sample, time, people.main)
    if _holds_ads(shape, order):
        guesses = [logs.ad_events_source(sample, people, time)]
    else:
        guesses = logs.activity_sources(sample, people, time, order, neighbours)
    if not roles.TIME.knows(time) and len(shape.times) > 1:
        guesses[0].doubts.append(f"{time} is taken for the time of a row, but {shape.times[1]} may be.")
    user_sources = consent.user_sources(sample, people, time)
    value = guesses[0].columns.get("value")
    if user_sources and isinstance(value, str) and value in guesses[0].keys.get("only", {}):
        # Where a ledger's entry is negative, the payer is the shop itself.
        user_sources[0].set("only", {value: guesses[0].keys["only"][value]})
    return guesses + user_sources


def _holds_ads(shape: Shape, order: Column | None) -> bool:
    """An order or a page view may name the campaign that brought it, and is still activity."""
    if shape.is_named_for("activity", "ad_events"):
        return shape.is_named_for("ad_events")
    return bool(shape.sample.filled(roles.CAMPAIGN)) and not (order or shape.sample.filled(roles.ITEM))


def _what_is_missing(shape: Shape, people: PersonColumns) -> str:
    if len(shape.sample.header) == 1 and not people.main:
        return (
            "It has one column, which names neither users nor products. If it should have more, separate them "
            "by commas, tabs, semicolons, bars or spaces, with as many on every line."
        )
    if not (shape.time or people.main or shape.holds_events):
        return f"It fits no table: {_NO_PERSON}. Nor does any name a campaign or a product."
    missing = [reason for reason, column in ((_NO_PERSON, people.main), (_NO_TIME, shape.time)) if not column]
    return f"It looks like a log, but {'; and '.join(missing)}."
