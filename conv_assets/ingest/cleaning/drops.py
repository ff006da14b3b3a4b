"""Why rows are dropped, the count of them, and how many may be dropped before a run stops."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import IngestSettings
from conv_assets.project.tables.facts import DroppedRow, FileFacts, ReadFacts

SAMPLES_PER_REASON = 5
_BROKEN_FILE_ROWS = 20

UNPAID, REFUNDED = "unpaid order", "refunded order"
NOT_DATA = (
    UNPAID,
    REFUNDED,
    "above the header",
    "empty row",
    "repeated header",
    "footer",
    "not selected",
    "skipped event",
    "on another sheet",
)
ANONYMOUS = ("no user_id", "placeholder user_id")
BAD = {
    "malformed row": "Each row needs as many fields as the header, or in JSON one whole object.",
    "no timestamp": "Fill the column timestamp.",
    "unreadable timestamp": "Set ingest.time_format or ingest.time_unit for the column timestamp.",
    "timestamp out of range": "Set ingest.time_format or ingest.time_unit for the column timestamp.",
    "unknown event": "Map the names in the column event to view, click, conversion, holdout or skip in ingest.events.",
    "no campaign_id": "Fill the column campaign_id.",
    "no creative_id": "Fill the column creative_id.",
}
"""Faults, with their remedies. Other reasons are part of any healthy feed."""

_HARMLESS = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T][\d:.+ APMZ-]*)?|[0-]+|\d{5}\.\d+|\d[.,]\d{1,5}[eE]\+\d+"
)


def masked(value: str) -> str:
    """The value for a message or sample; only its shape if it could be an email, a phone or a device id."""
    if not _HARMLESS.fullmatch(value) and ("@" in value or len(re.findall(r"\d", value)) >= 6):
        value = re.sub(r"[^\W\d]", "x", re.sub(r"\d", "9", value))
    return value[:60]


@dataclass
class Drops:
    """Counts dropped rows by reason, and keeps the first few of each."""

    counts: Counter[str] = field(default_factory=Counter)
    samples: list[DroppedRow] = field(default_factory=list)

    def add(self, reason: str, count: int, samples: Iterable[DroppedRow] = ()) -> None:
        if count:
            self.counts[reason] += count
            room = SAMPLES_PER_REASON - sum(sample.reason == reason for sample in self.samples)
            self.samples += list(samples)[:room]

    def absorb(self, facts: ReadFacts) -> None:
        for reason, count in facts.dropped.items():
            self.add(reason, count, (sample for sample in facts.samples if sample.reason == reason))

    def fields(self) -> dict[str, Any]:
        """As `ReadFacts` names them."""
        return {"dropped": dict(sorted(self.counts.items())), "samples": self.samples}


def count(facts: ReadFacts, reasons: Iterable[str]) -> int:
    return sum(facts.dropped.get(reason, 0) for reason in reasons)


def explain(file: FileFacts, reason: str) -> str:
    """Where a file's first row with this fault is, and what to do."""
    sample = next(sample for sample in file.samples if sample.reason == reason)
    value = f" ({sample.value!r})" if sample.value else ""
    return f"{file.url}, row {sample.row}: {reason}{value}. {BAD.get(reason, '')}".strip()


def no_paid_order(url: str) -> InputError:
    """Return the error for an `activity` that is left without rows because none of its orders is paid."""
    return InputError(
        f"{url}: every order is unpaid, cancelled or refunded. If a status means that an order will be paid, as "
        'with cash on delivery, say so in ingest.statuses, as in statuses = { pending = "paid" }.'
    )


def refuse_too_many(table: str, files: Sequence[FileFacts], settings: IngestSettings) -> None:
    sizes = [file.read - count(file, NOT_DATA) for file in files]
    for reasons, kind, key in (
        (BAD, "bad", "max_bad_share"),
        (ANONYMOUS, "anonymous", "max_anonymous_share"),
    ):
        limit, counts = getattr(settings, key), [count(file, reasons) for file in files]
        groups = [(table, files, sum(counts), sum(sizes), limit)]
        if kind == "bad":
            # One broken file, such as the conversions, can be a tiny share of its table.
            groups += [
                (file.file, [file], n, size, max(limit, 0.5))
                for file, n, size in zip(files, counts, sizes, strict=True)
                if n >= _BROKEN_FILE_ROWS
            ]
        for name, members, n, size, most in groups:
            if n > most * size:
                worst = max(members, key=lambda file: count(file, reasons))
                reason = max(reasons, key=lambda reason: count(worst, [reason]))
                raise InputError(
                    f"{explain(worst, reason)} In {name}, {n:,} of {size:,} rows are {kind}; "
                    f"ingest.{key} allows {limit:.0%}."
                )
    unpaid = [file for file in files if UNPAID in file.dropped]
    if unpaid and not any(file.rows for file in files):
        raise no_paid_order(unpaid[0].url)
    unknown = [file for file in files if "unknown event" in file.dropped]
    if unknown and not any(file.conversions for file in files):
        raise InputError(f"{table} has no conversion. {explain(unknown[0], 'unknown event')}")
