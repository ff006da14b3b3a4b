"""Tells from a file's name and columns what its rows are: products, people, statements of consent, or events."""

from dataclasses import dataclass
from functools import cached_property

from conv_assets.ingest import files
from conv_assets.ingest.guessing import amounts, roles
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.people import PersonColumns, find_people
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.times import time_columns

_TIME_OF_A_RECORD = "created?|creation|added|updated|modified|changed"


@dataclass(frozen=True)
class Shape:
    """The evidence on what kind of file a sample is from: its columns of people and times, and what they imply."""

    sample: FileSample

    @cached_property
    def people(self) -> PersonColumns:
        """The columns that name a person. In a file that is named for people, a bare row id may be the customer's."""
        people = find_people(self.sample)
        if not people.main and self.sample.is_named(roles.PEOPLE_FILES) and not self.holds_orders:
            return PersonColumns(customer=self.sample.filled(roles.ROW_ID))
        return people

    @cached_property
    def times(self) -> list[Column]:
        """The columns that may date the rows, the likeliest first."""
        return time_columns(self.sample)

    @property
    def time(self) -> Column | None:
        """The likeliest of the `times`, or None."""
        return self.times[0] if self.times else None

    def is_named_for(self, *tables: str) -> bool:
        """Tell whether the file has the name of one of our tables, under which it is read without a source."""
        return any(files.names_table(self.sample.files.partition("/")[0], table) for table in tables)

    @cached_property
    def holds_orders(self) -> bool:
        """Whether the rows are orders or their lines. A customer's `last_order_id` does not make them so."""
        if self.sample.filled(roles.ORDER, lambda column: not column.is_named("first|last|latest")):
            return True
        return self.sample.is_named(roles.ORDER_FILES) and amounts.has_value(self.sample)

    @cached_property
    def event(self) -> Column | None:
        """The column that names each row's event. A bare `type` may as well be a product's or a customer's."""
        return self.sample.filled(roles.KIND, lambda column: column.words != "type")

    @cached_property
    def holds_events(self) -> bool:
        """Whether the rows say what was done or bought, and not only who someone is."""
        details = (roles.ITEM, roles.URL, roles.CAMPAIGN, roles.TOTAL, roles.PRICE, roles.QUANTITY)
        has_details = any(self.sample.filled(role, role.knows) for role in details)
        return self.holds_orders or self.event is not None or has_details

    @property
    def lists_products(self) -> bool:
        """Whether the rows are campaigns, creatives or products. These too may have dates, prices and an owner."""
        sample, people = self.sample, self.people
        if self.is_named_for("campaigns", "creatives"):
            return True
        if people.customer or people.anonymous or self.holds_orders:
            return False
        key = sample.filled(roles.CREATIVE) or sample.filled(roles.CAMPAIGN) or sample.filled(roles.ITEM)
        has_one_row_each = not self.event and (key is None or key.is_nearly_unique)
        if sample.is_named(roles.PRODUCT_FILES) and has_one_row_each:
            return not (people.main and people.main.is_nearly_unique)
        if people.main:
            return False
        return not self.time or (key is not None and has_one_row_each)

    @property
    def lists_people(self) -> bool:
        """Whether each row describes a person. Such a row may have a date too, such as that of signing up."""
        person = self.people.main
        if not person or self.is_named_for("activity", "ad_events"):
            return False
        if self.is_named_for("users"):
            return True
        if self.holds_orders:
            return False
        if not self.time:
            return not self.holds_events or (person.is_nearly_unique and not self.sample.filled(roles.ITEM))
        if self.sample.is_named(roles.PEOPLE_FILES):
            is_about_things = self.event or self.sample.filled(roles.ITEM)
            return not self.holds_events or (person.is_nearly_unique and not is_about_things)
        if self.holds_events:
            return False
        is_record = self._describes_people or self.time.is_named(_TIME_OF_A_RECORD)
        return (is_record and person.is_nearly_unique) or roles.TIME.rules_out(self.time)

    @property
    def _describes_people(self) -> bool:
        return self.sample.best(roles.PERSONAL) is not None

    @property
    def may_be_consent_log(self) -> bool:
        """Whether the file names people, and is neither about what they did nor a plain list of them."""
        sample, person = self.sample, self.people.main
        if not person or self.holds_orders or self.is_named_for("users"):
            return False
        if sample.is_named(roles.CONSENT_FILES):
            return True
        if sample.filled(roles.ITEM) or sample.filled(roles.URL):
            return False
        return person.repeats or not (sample.is_named(roles.PEOPLE_FILES) or self._describes_people)

    @property
    def consent_time(self) -> Column | None:
        """The column that dates a statement of consent. The day on which a person's record was made does not."""
        for column in self.times:
            if column.is_named("consent[a-z]*|updated|changed|modified"):
                return column
        person = self.people.main
        has_one_row_each = person is not None and not person.repeats
        is_log = self.sample.is_named(f"{roles.CONSENT_FILES}|log|events?|history")
        if self.time and has_one_row_each and not is_log and self.lists_people:
            return None
        return self.time
