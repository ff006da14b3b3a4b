"""Maps the columns of a file to the columns of a table."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables import SCHEMAS

MAX_COLUMNS = 1_000

REQUIRED = {
    "activity": ("user_id", "timestamp"),
    "ad_events": ("user_id", "timestamp", "event", "campaign_id"),
    "creatives": ("campaign_id", "creative_id"),
    "campaigns": ("campaign_id",),
    "users": ("user_id",),
    "identities": ("user_id", "other_id"),
    "opt_outs": ("user_id",),
}
ORDER_AMOUNTS = ("line_discount", "order_discount", "order_refund", "order_subtotal")
ORDER_FIELDS = ("quantity", "status", "cancelled_at", "order_updated_at", *ORDER_AMOUNTS)
"""What a source may map for `activity` besides its columns. They decide a row's value and fate, and are not stored."""
_HASHED = ("hashed_{}", "{}_hash", "{}_sha256", "sha256_{}")
_ALIASES = {
    "email": ("email_address", *(name.format("email") for name in _HASHED)),
    "phone": (
        *("phone_number", "telephone", "mobile_number", "mobile_phone"),
        *(name.format("phone") for name in _HASHED),
    ),
    "device_id": ("madid", "maid", "idfa", "gaid", "aaid", "advertising_id"),
    "valid_from": ("dbt_valid_from",),
}
_ROW_NUMBERS = re.compile(r"(unnamed_\d+|index_level_\d+)?")


def plain_name(name: str) -> str:
    """Return a column's name in snake case: `Order ID` gives `order_id`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


@lru_cache(maxsize=4096)
def squashed(name: str) -> str:
    """Return a name without case, spaces or punctuation, for comparing: `Order ID` gives `orderid`."""
    return plain_name(name).replace("_", "")


Place = tuple[int, str]
"""A column's position in the file, and the path to a nested value in it. The path is empty for the cell itself."""


class Layout:
    """Says where in a file's header a feed finds its columns. Case, spaces and punctuation are ignored.

    A spec is how the settings name a column of the file: `sku`, or with a path, `items[0].sku`. One column of
    the table may have several places, of which the first filled one counts.

    Attributes:
        wanted: The specs to look for, by the table's column.
        known: The places of the wanted columns that the file has.
        absent: The columns that the source maps and the file lacks.
        extra: The places of the unmapped columns that the table keeps.
        places: `known` and `extra` together.
        filters: The places of the columns by which `only` selects rows.
        status_filters: The names of those filters that select by an order's status.
        key: The places of `unique_by`.
        flags: The places of the feed's `flags`.
        order_id: The places of the order's id.
        order_columns: The places of the columns that a vendor fills only on an order's first line.
        phone_context: The places of the countries and names that are needed to standardise phone numbers.
    """

    def __init__(self, header: Sequence[str], feed: Feed) -> None:
        self.header = header
        self.feed = feed
        # Reversed, so that the first of two columns with one name wins.
        numbered = list(enumerate(header))[::-1]
        self._positions = {squashed(name): position for position, name in numbered}
        self._exact = {name.strip(): position for position, name in numbered}

        mapping = {plain_name(name): specs for name, specs in feed.columns.items()}
        by_default = [] if feed.preset else feed.schema.names
        self.wanted = {name: (name, *_ALIASES.get(name, ())) for name in by_default} | mapping
        self.known = self._find_wanted()
        may_lack_columns = feed.preset or feed.partial_rows
        self.absent = [] if may_lack_columns else [name for name in mapping if name not in self.known]
        if feed.is_log and "anonymous_id" in self.known:  # It stands in where user_id is blank or absent.
            stand_ins = [*self.known.get("user_id", []), *self.known["anonymous_id"]]
            self.known["user_id"] = list(dict.fromkeys(stand_ins))

        self.filters = {name: self.find(mapping.get(name, [name])) for name in feed.only}
        self.key = self.find([feed.unique_by] if feed.unique_by else [])
        self.flags = {name: self.find([name]) for name in feed.flags}
        is_activity = feed.table == "activity"
        self.order_id = self.known.get("order_id", []) if is_activity else self.find(feed.order_columns[:1])
        self.order_columns = self.find(feed.order_columns[1:]) if self.order_id else []
        status = set(self.known.get("status", []) if is_activity else [])
        self.status_filters = [name for name, places in self.filters.items() if status.intersection(places)]
        self.phone_context = self.find(
            name for phone in feed.phones for name in (*phone.countries, phone.holder, phone.buyer) if name
        )
        self.extra = self._find_extra()
        self.places = self.known | self.extra

    def _find_wanted(self) -> dict[str, list[Place]]:
        """Locate the wanted columns. A preset maps those of all its tables, so the other tables' are left out."""
        skipped: set[str] = set()
        if self.feed.preset:
            skipped = {name for schema in SCHEMAS.values() for name in schema.names} - set(
                self.feed.schema.names
            )
        located = {name: self.find(specs) for name, specs in self.wanted.items() if name not in skipped}
        return {name: places for name, places in located.items() if places}

    def _find_extra(self) -> dict[str, list[Place]]:
        """Locate the unmapped columns that the table keeps, such as the demographics of `users`."""
        feed = self.feed
        if feed.preset or feed.only_mapped or feed.table in ("activity", "identities"):
            return {}
        taken = {position for places in (*self.known.values(), self.key) for position, _ in places}
        extra = {}
        for position, title in enumerate(self.header):
            name = f"column_{position}" if feed.table == "opt_outs" else plain_name(title)
            if position not in taken and name not in self.known and not _ROW_NUMBERS.fullmatch(name):
                extra[name] = [(position, "")]
        return extra

    def title(self, name: str) -> str:
        """Return the file's name for a column of the table, for messages."""
        return self.header[self.places[name][0][0]].strip() if name in self.places else name

    def find(self, specs: Iterable[str]) -> list[Place]:
        """Return the places that the specs name. Every split into name and path is tried, as names may hold dots."""
        places: list[Place] = []
        for spec in specs:
            marks = [] if spec in self._exact else [mark.start() for mark in re.finditer(r"(?!^)[.\[]", spec)]
            for end in (*marks, len(spec)):
                places += [(position, spec[end:]) for position in self._named(spec[:end])]
        return list(dict.fromkeys(places))

    def _named(self, name: str) -> list[int]:
        """Return the positions of a name, spelt exactly or else loosely. A final `*` matches any ending."""
        if name in self._exact:
            return [self._exact[name]]
        if name.endswith("*") and not name.endswith("[*"):
            return [
                position for other, position in self._positions.items() if other.startswith(squashed(name))
            ]
        key = squashed(name)
        return [self._positions[key]] if key and key in self._positions else []

    @property
    def every_place(self) -> list[Place]:
        """All places that are read for any purpose, sorted."""
        groups = (*self.places.values(), *self.filters.values(), *self.flags.values())
        helpers = (self.key, self.order_id, self.order_columns, self.phone_context)
        return sorted({place for places in (*groups, *helpers) for place in places})

    @property
    def used(self) -> list[int]:
        """The positions of the columns that must be read, sorted."""
        return sorted({position for position, _ in self.every_place})

    @property
    def by_spec(self) -> dict[str, list[Place]]:
        """The places of each mapping, filter and key that the user wrote, by its spelling in the settings."""
        specs = [
            *self.feed.columns.values(),
            *((name,) for name in self.feed.only),
            (self.feed.unique_by or "",),
        ]
        located = {" or ".join(alternatives): self.find(alternatives) for alternatives in specs}
        return {
            spec: places
            for spec, places in located.items()
            if places and set(places) <= set(self.every_place)
        }

    @property
    def missing(self) -> list[str]:
        """The columns that are required, mapped or filtered on, and that the file lacks."""
        present = {*self.known, *self.feed.constants}
        if self.feed.table == "ad_events" and present & {"advertiser_id", "conversion_id"}:
            present.add("campaign_id")
        # A vendor leaves out a column that no event of the table has filled. Then no row is selected.
        if (
            self.feed.preset
            and self.feed.table == "ad_events"
            and self.filters.keys() & {"campaign_id", "conversion_id"}
        ):
            present.add("campaign_id")
        # Calls from a server have no anonymous id, and so its table of them links nobody.
        if self.feed.preset and self.feed.table == "identities":
            present.update(REQUIRED["identities"])
        required = () if self.feed.partial_rows else REQUIRED[str(self.feed.table)]
        unfiltered = [] if self.feed.preset else [name for name, places in self.filters.items() if not places]
        return list(
            dict.fromkeys(
                [*(column for column in required if column not in present), *self.absent, *unfiltered]
            )
        )

    def check_names(self, where: str) -> None:
        """Raise `InputError` if the header is too wide or a used name is ambiguous. `where` names the file."""
        if len(self.header) > MAX_COLUMNS:
            raise InputError(f"{where} has {len(self.header):,} columns; the limit is {MAX_COLUMNS:,}.")
        names = [squashed(name) for name in self.header]
        mapped = {spec for specs in self.feed.columns.values() for spec in specs}
        for position in self.used:
            is_spelt_out = self.header[position] in mapped and self.header.count(self.header[position]) == 1
            if names[position] and names.count(names[position]) > 1 and not is_spelt_out:
                raise InputError(
                    f"{where} has two columns named {masked(self.header[position])!r}. Rename one."
                )

    def check_complete(self, where: str) -> None:
        """Raise `InputError` if a column is `missing`. `where` names the file.

        A header of `users` or `opt_outs` without a known column may be a person's data, so it is not shown.
        """
        if missing := self.missing:
            wanted = ", ".join(" or ".join(self.feed.columns.get(name, [name])) for name in missing)
            private = self.feed.table in ("users", "opt_outs") and not self.known
            listed = "" if private else f" Its columns are: {', '.join(map(masked, self.header[:30]))}."
            raise InputError(
                f"{where} has no column {wanted}.{listed} Add or rename it in the header row, or map it "
                f'in settings.toml under [[ingest.sources]]: columns = {{ {missing[0]} = "..." }}.'
            )
