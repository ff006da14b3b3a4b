"""What the other files show about a file: the ids under which they know people and products."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.sample import FileSample

_PURCHASE = re.compile(
    r"purchase|buy|bought|sale|^order(ed)?$|(placed|completed?).?order|order.?(placed|complete|ed.product)"
)


@dataclass
class Neighbours:
    """A first round of guesses fills this, so that in the second round the files agree with each other."""

    user_ids: set[str] = field(default_factory=set)
    """The ids of people in the logs, in lower case."""
    emails: dict[str, str] = field(default_factory=dict)
    """The email address that the logs give for each of some `user_ids`."""
    items: Counter[str] = field(default_factory=Counter)
    """How often each product is in the logs."""
    goal_items: set[str] = field(default_factory=set)
    """The products that campaigns name."""
    kinds: set[str] = field(default_factory=set)

    def learn(self, sample: FileSample, guesses: Iterable[Guess]) -> None:
        """Add what one file holds, as its guesses read it."""
        for guess in guesses:
            if guess.keys.get("preset") == "shopify":
                self.user_ids.update(_ids(sample.column("Email")))
                self.items.update(
                    _cells(sample.column("Lineitem sku")) or _cells(sample.column("Lineitem name"))
                )
            elif "preset" in guess.keys:
                self.user_ids.update(_ids(sample.column("user_id")))
            elif guess.table in ("activity", "ad_events"):
                self.user_ids.update(_ids(_first_mapped(sample, guess, "user_id")))
                self.user_ids.update(_ids(_first_mapped(sample, guess, "anonymous_id")))
                self.items.update(_cells(_first_mapped(sample, guess, "item_id")))
                self.kinds.update(_ids(_first_mapped(sample, guess, "kind")))
                self.kinds.update(filter(None, [guess.keys.get("constants", {}).get("kind")]))
            elif guess.table == "campaigns":
                for cell in _cells(_first_mapped(sample, guess, "goal_item")):
                    self.goal_items.update(item.strip() for item in cell.split(";"))
            elif guess.table == "users" and guess.keys.get("only_mapped"):
                user_id, email = (_first_mapped(sample, guess, name) for name in ("user_id", "email"))
                if user_id and email:
                    self.emails.update(email.ids.set_axis(user_id.ids).dropna().to_dict())

    @property
    def know_only_emails(self) -> bool:
        """Whether the logs name people by email address and by no other id."""
        return bool(self.user_ids) and sum("@" in user for user in self.user_ids) > 0.9 * len(self.user_ids)

    def know_people_by(self, column: Column, email: Column | None) -> bool:
        """Tell whether the logs use a column's ids, and give the same email addresses for them if they give any."""
        if self.user_ids.isdisjoint(_ids(column)):
            return False
        if not email:
            return True
        theirs = column.ids.map(self.emails)
        is_compared = theirs.notna() & email.ids.notna()
        return not is_compared.any() or (theirs == email.ids)[is_compared].mean() >= 0.5

    @property
    def purchase_kinds(self) -> list[str]:
        """The kinds of activity that are purchases, if the logs hold other kinds too."""
        purchases = sorted(filter(_PURCHASE.search, self.kinds))
        return purchases if len(purchases) < len(self.kinds) else []


def _cells(column: Column | None) -> list[str]:
    return list(column.cells.dropna()) if column else []


def _ids(column: Column | None) -> list[str]:
    return list(column.ids.dropna().unique()) if column else []


def _first_mapped(sample: FileSample, guess: Guess, ours: str) -> Column | None:
    theirs = guess.columns.get(ours, "")
    return sample.column(theirs if isinstance(theirs, str) else theirs[0])
