"""Which column of a file is which column of a table."""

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
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


@lru_cache(maxsize=4096)
def squashed(name: str) -> str:
    return plain_name(name).replace("_", "")


Place = tuple[int, str]
"""A column's position in the file, and the path to a nested value in it."""


class Layout:
    """A header, matched to a feed without regard to case, spaces and punctuation."""

    def __init__(self, header: Sequence[str], feed: Feed) -> None:
        self.header, self.feed = header, feed
        self._positions = {squashed(name): i for i, name in reversed(list(enumerate(header)))}
        self._exact = {name.strip(): i for i, name in reversed(list(enumerate(header)))}
        mapping = {plain_name(name): specs for name, specs in feed.columns.items()}
        own = [] if feed.preset else feed.schema.names
        self.wanted = {name: (name, *_ALIASES.get(name, ())) for name in own} | mapping
        foreign = {name for schema in SCHEMAS.values() for name in schema.names} - set(feed.schema.names)
        self.known = {
            name: places
            for name, specs in self.wanted.items()
            if (places := self.find(specs)) and not (feed.preset and name in foreign)
        }
        self.absent = (
            [] if feed.preset or feed.partial_rows else [name for name in mapping if name not in self.known]
        )
        if feed.is_log and "anonymous_id" in self.known:  # it stands in where user_id is blank or absent
            stand_ins = [*self.known.get("user_id", []), *self.known["anonymous_id"]]
            self.known["user_id"] = list(dict.fromkeys(stand_ins))
        self.filters = {
            name: self.find(mapping[name]) if name in mapping else self.find([name]) for name in feed.only
        }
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
        taken = {i for places in (*self.known.values(), self.key) for i, _ in places}
        self.extra: dict[str, list[Place]] = {}
        if not feed.preset and not feed.only_mapped and feed.table not in ("activity", "identities"):
            for i, name in enumerate(map(plain_name, header)):
                name = f"column_{i}" if feed.table == "opt_outs" else name
                if i not in taken and name not in self.known and not _ROW_NUMBERS.fullmatch(name):
                    self.extra[name] = [(i, "")]
        self.places = self.known | self.extra

    def title(self, name: str) -> str:
        """What the file calls a column of the table."""
        return self.header[self.places[name][0][0]].strip() if name in self.places else name

    def find(self, specs: Iterable[str]) -> list[Place]:
        """A spec is a column's name, or a name and then a path. Names may hold dots and brackets themselves."""
        places: list[Place] = []
        for spec in specs:
            marks = [] if spec in self._exact else [mark.start() for mark in re.finditer(r"(?!^)[.\[]", spec)]
            for end in (*marks, len(spec)):
                places += [(i, spec[end:]) for i in self._named(spec[:end])]
        return list(dict.fromkeys(places))

    def _named(self, name: str) -> list[int]:
        """Spelt exactly so, or else but for case and punctuation. `*` lets a name end in any version number."""
        if name in self._exact:
            return [self._exact[name]]
        if name.endswith("*") and not name.endswith("[*"):
            return [i for other, i in self._positions.items() if other.startswith(squashed(name))]
        return [self._positions[squashed(name)]] if squashed(name) in self._positions.keys() - {""} else []

    @property
    def every_place(self) -> list[Place]:
        groups = (*self.places.values(), *self.filters.values(), *self.flags.values())
        helpers = (self.key, self.order_id, self.order_columns, self.phone_context)
        return sorted({place for places in (*groups, *helpers) for place in places})

    @property
    def used(self) -> list[int]:
        return sorted({i for i, _ in self.every_place})

    @property
    def by_spec(self) -> dict[str, list[Place]]:
        """The places of each mapping, filter and key that the user wrote, by how it is spelt."""
        specs = [
            *self.feed.columns.values(),
            *((name,) for name in self.feed.only),
            (self.feed.unique_by or "",),
        ]
        found = {" or ".join(each): self.find(each) for each in specs}
        return {
            spec: places for spec, places in found.items() if places and set(places) <= set(self.every_place)
        }

    @property
    def missing(self) -> list[str]:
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
        return list(dict.fromkeys([*(n for n in required if n not in present), *self.absent, *unfiltered]))

    def check_names(self, where: str) -> None:
        if len(self.header) > MAX_COLUMNS:
            raise InputError(f"{where} has {len(self.header):,} columns; the limit is {MAX_COLUMNS:,}.")
        names = [squashed(name) for name in self.header]
        mapped = {spec for specs in self.feed.columns.values() for spec in specs}
        for i in self.used:
            is_spelt_out = self.header[i] in mapped and self.header.count(self.header[i]) == 1
            if names[i] and names.count(names[i]) > 1 and not is_spelt_out:
                raise InputError(f"{where} has two columns named {masked(self.header[i])!r}. Rename one.")

    def check_complete(self, where: str) -> None:
        if missing := self.missing:
            wanted = ", ".join(" or ".join(self.feed.columns.get(name, [name])) for name in missing)
            private = self.feed.table in ("users", "opt_outs") and not self.known
            found = "" if private else f" Its columns are: {', '.join(map(masked, self.header[:30]))}."
            raise InputError(
                f"{where} has no column {wanted}.{found} Add or rename it in the header row, or map it "
                f'in settings.toml under [[ingest.sources]]: columns = {{ {missing[0]} = "..." }}.'
            )
