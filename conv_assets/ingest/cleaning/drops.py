"""Counts dropped rows by reason, and stops the run if there are too many."""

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

UNPAID = "unpaid order"
REFUNDED = "refunded order"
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
    """Return a value for a message. If it could be an email, a phone or a device id, only its shape is kept."""
    if not _HARMLESS.fullmatch(value) and ("@" in value or len(re.findall(r"\d", value)) >= 6):
        value = re.sub(r"[^\W\d]", "x", re.sub(r"\d", "9", value))
    return value[:60]


@dataclass
class Drops:
    """Counts dropped rows by reason, and keeps the first few of each."""

    counts: Counter[str] = field(default_factory=Counter)
    samples: list[DroppedRow] = field(default_factory=list)

    def add(self, reason: str, count: int, samples: Iterable[DroppedRow] = ()) -> None:
        """Count rows that were dropped for one reason, and keep samples of them up to `SAMPLES_PER_REASON`."""
        if count:
            self.counts[reason] += count
            room = SAMPLES_PER_REASON - sum(sample.reason == reason for sample in self.samples)
            self.samples += list(samples)[:room]

    def absorb(self, facts: ReadFacts) -> None:
        """Add the counts and samples of a file or a table."""
        for reason, count in facts.dropped.items():
            self.add(reason, count, (sample for sample in facts.samples if sample.reason == reason))

    def fields(self) -> dict[str, Any]:
        """Return the counts and samples as fields of `ReadFacts`."""
        return {"dropped": dict(sorted(self.counts.items())), "samples": self.samples}


def count(facts: ReadFacts, reasons: Iterable[str]) -> int:
    """Return how many rows were dropped for any of these reasons."""
    return sum(facts.dropped.get(reason, 0) for reason in reasons)


def explain(file: FileFacts, reason: str) -> str:
    """Return a message that says where a file's first row with this fault is, and how to mend it."""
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
    """Raise `InputError` if a table has lost too many rows to be trusted.

    That is so if bad or anonymous rows exceed their share in the settings, if one file is mostly bad, if every
    order is unpaid, or if there are unknown events and no conversions.
    """
    sizes = [file.read - count(file, NOT_DATA) for file in files]
    for reasons, kind, key in (
        (BAD, "bad", "max_bad_share"),
        (ANONYMOUS, "anonymous", "max_anonymous_share"),
    ):
        limit = getattr(settings, key)
        counts = [count(file, reasons) for file in files]
        groups = [(table, files, sum(counts), sum(sizes), limit)]
        if kind == "bad":
            # One broken file, such as the conversions, can be a tiny share of its table.
            groups += [
                (file.file, [file], dropped, size, max(limit, 0.5))
                for file, dropped, size in zip(files, counts, sizes, strict=True)
                if dropped >= _BROKEN_FILE_ROWS
            ]
        for name, members, dropped, size, allowed_share in groups:
            if dropped > allowed_share * size:
                worst = max(members, key=lambda file: count(file, reasons))
                reason = max(reasons, key=lambda reason: count(worst, [reason]))
                raise InputError(
                    f"{explain(worst, reason)} In {name}, {dropped:,} of {size:,} rows are {kind}; "
                    f"ingest.{key} allows {limit:.0%}."
                )
    unpaid = [file for file in files if UNPAID in file.dropped]
    if unpaid and not any(file.rows for file in files):
        raise no_paid_order(unpaid[0].url)
    unknown = [file for file in files if "unknown event" in file.dropped]
    if unknown and not any(file.conversions for file in files):
        raise InputError(f"{table} has no conversion. {explain(unknown[0], 'unknown event')}")
