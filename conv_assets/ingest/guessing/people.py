"""Finds the columns that name a person: a customer id, email addresses, phone numbers and a cookie."""

from dataclasses import dataclass, field

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column, determines, is_email
from conv_assets.ingest.guessing.sample import FileSample

_ANY_USER = "user|uid|account"
"""Words for an id that may be a member of staff's as well as a customer's."""
_OF_A_DELIVERY = "ship|shipping|delivery|to"
_OF_A_THING = (
    "store|shop|location|product|item|variant|zip|postal|postcode|session|page|site|device|card|line|ip|size|model"
    "|coupon|promo|tax|warehouse|channel|version|age|year"
)
_FEWEST_ROWS_AS_EVIDENCE = 10


@dataclass
class PersonColumns:
    """The columns of one file that name a person."""

    customer: Column | None = None
    emails: list[Column] = field(default_factory=list)
    phones: list[Column] = field(default_factory=list)
    anonymous: Column | None = None
    doubts: list[str] = field(default_factory=list)

    @property
    def contacts(self) -> list[Column]:
        """The columns of email addresses, and then those of phone numbers."""
        return [*self.emails, *self.phones]

    @property
    def ids(self) -> list[Column]:
        """The columns for `user_id`. A guest has no customer id, and is known by an email address or a phone."""
        return list(dict.fromkeys(filter(None, [self.customer, *self.contacts])))

    @property
    def ids_and_cookie(self) -> list[Column]:
        """The columns for `user_id` in a table that has no `anonymous_id` to stand in for it."""
        return [*self.ids, self.anonymous] if self.anonymous else self.ids

    @property
    def main(self) -> Column | None:
        """The column that names most rows' person, or None if the file names nobody."""
        return max(self.ids_and_cookie, key=lambda column: column.filled_share, default=None)


def find_people(sample: FileSample) -> PersonColumns:
    """Find the columns by their names and cells. An email address is recognised under any name."""
    people = PersonColumns(emails=_emails(sample), phones=_phones(sample))
    people.customer = _customer(sample, people)
    people.anonymous = _anonymous(sample, people)
    if not any(column.filled_share for column in people.ids) and not people.anonymous and len(sample.rows):
        return PersonColumns()
    return people


def _emails(sample: FileSample) -> list[Column]:
    def is_contact(column: Column) -> bool:
        if roles.EMAIL.knows(column) and column.mostly(lambda text: "@" in text):
            return True
        return column.holds_emails or column.holds_digests

    named = sample.candidates(roles.EMAIL, is_contact)
    unnamed = [
        column
        for column in sample.columns
        if column not in named and not roles.EMAIL.rules_out(column) and column.mostly(is_email)
    ]
    filled = [column for column in (*named, *unnamed) if not column.is_empty]
    most = max((column.distinct_ids for column in filled), default=0)
    # An address that stands on the rows of many people, such as the shop's own, names none of them.
    filled = [column for column in filled if column.distinct_ids >= 0.5 * most * column.filled_share]
    return _own_contacts(filled) or named[:1]


def _phones(sample: FileSample) -> list[Column]:
    named = sample.candidates(roles.PHONE, lambda column: column.holds_phones or column.holds_digests)
    filled = [column for column in named if not column.is_empty]
    unnamed = [
        column
        for column in sample.columns
        if column.is_named(r"column_\d+")
        and column.holds_phones
        and column.mostly(lambda text: text[0] == "+")
    ]
    return _own_contacts(filled + unnamed) or named[:1]


def _own_contacts(columns: list[Column]) -> list[Column]:
    """Leave out the contacts of a delivery, which may be those of a gift's recipient, unless there are no others."""
    return [column for column in columns if not column.is_named(_OF_A_DELIVERY)] or columns


def _customer(sample: FileSample, people: PersonColumns) -> Column | None:
    def is_id(column: Column) -> bool:
        if roles.CUSTOMER.knows(column) or column.holds_codes or column.holds_emails:
            return True
        return column.is_named("id") and column.distinct_ids > 2 and not _holds_names(column)

    candidates = [column for column in sample.candidates(roles.CUSTOMER, is_id) if column.filled_share]
    if not candidates:
        return sample.best(roles.CUSTOMER, is_id)
    for candidate in sorted(candidates, key=_holds_names):
        rivals = people.emails[:1]
        if candidate.is_named(_ANY_USER):
            rivals += [column for column in candidates if column.is_named("customer|buyer|shopper")]
        if rival := next((column for column in rivals if _is_shared(candidate, column)), None):
            people.doubts.append(
                f"{candidate} is not taken for the customer, since one of its values stands beside several of {rival}."
            )
        elif not (people.emails and _holds_names(candidate)):
            if _holds_names(candidate):
                people.doubts.append(f"{candidate} holds names and not ids. People with one name become one.")
            others = [
                column for column in candidates if column is not candidate and column.is_named("customer")
            ]
            if others and candidate.is_named(_ANY_USER):
                people.doubts.append(f"{candidate} is taken for the customer, but {others[0]} may be.")
            return candidate
    return None


def _holds_names(column: Column) -> bool:
    return column.mostly(lambda text: " " in text)


def _is_shared(candidate: Column, person: Column) -> bool:
    """Tell whether the candidate's values are each shared by several people, as a cashier's id is."""
    has_both = candidate.ids.notna() & person.ids.notna()
    return has_both.any() and person.ids[has_both].nunique() >= 2 * candidate.ids[has_both].nunique()


def _anonymous(sample: FileSample, people: PersonColumns) -> Column | None:
    def is_of_one_browser(column: Column) -> bool:
        """A till's or a tenant's id stands beside many customers, and a cookie beside one or two."""
        if column is people.customer or column.mostly(
            lambda text: text.lower() in ("true", "false", "yes", "no")
        ):
            return False
        return not any(_is_shared(column, person) for person in people.ids)

    column = sample.filled(roles.ANONYMOUS, is_of_one_browser)
    # On an order, a device is more often the shop's till than the buyer's own.
    if column and column.is_named("device") and sample.filled(roles.ORDER) and not sample.filled(roles.KIND):
        return None
    return column


def infer_people(sample: FileSample, times: Column, order: Column | None) -> PersonColumns:
    """Find the customer in a log where no column is named for one.

    A customer's id comes back at different times, and is the same on all the lines of an order.
    """
    if name := sample.filled(roles.CUSTOMER_NAME):
        doubt = (
            f"No column holds a customer id or a contact, so {name} is used. People with one name become one."
        )
        return PersonColumns(customer=name, doubts=[doubt])
    candidates = [
        column
        for column in sample.columns
        if column not in (times, order) and _repeats_like_a_customer(column, times, order)
    ]
    if not candidates:
        return PersonColumns()
    customer, *others = sorted(candidates, key=lambda column: -column.distinct_ids)
    doubt = f"No column is named for the customer. {customer} repeats like one, and is used."
    if others:
        doubt += f" It could also be {' or '.join(map(str, others[:3]))}."
    return PersonColumns(customer=customer, doubts=[doubt])


def _repeats_like_a_customer(column: Column, times: Column, order: Column | None) -> bool:
    if any(role.rank(column) is not None for role in (*roles.DESCRIBING, *roles.AMOUNTS, roles.ORDER)):
        return False
    if column.is_named(_OF_A_THING) or roles.CUSTOMER.rules_out(column) or not column.holds_codes:
        return False
    rows = column.ids.count()
    if rows < _FEWEST_ROWS_AS_EVIDENCE or column.filled_share < 0.5 or column.distinct_ids < rows**0.5:
        return False
    return not determines(column, times) and (order is None or determines(order, column))
