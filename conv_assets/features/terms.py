"""Collects the tokens of events, and counts how many users have each term.

An event is a list of tokens: its kind, then its words in order, then the rest. A term is a token or two neighbouring
words, and is a candidate for a feature. It is identified by a 64-bit key, and only the terms that may be kept ever
get a name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import TEXT, Lists, hashes, integers, run_offsets, texts_of
from conv_assets.features.term_keys import GAP, ITEM, KIND, ROLES, WORD, count_users

TALLY = pa.schema([("key", pa.int64()), ("users", pa.int64()), ("name", TEXT)])
"""The schema of a tally: each term's key, its number of users, and its name as `role:kind:text`."""


@dataclass
class Tokens:
    """Gathers the tokens of a batch of events, one field at a time."""

    texts: list[pa.Array] = field(default_factory=list)
    keys: list[np.ndarray] = field(default_factory=list)
    lists: list[Lists] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)

    def add(self, role: int, rows: np.ndarray, lists: Lists, texts: pa.Array) -> None:
        """Append to event i the `texts` at the positions in list `rows[i]` of `lists`.

        `role` is one of the roles in `term_keys`. An empty text is a gap, across which no bigram forms.
        """
        if len(lists.values):
            self.rows.append(rows + sum(map(len, self.lists)))
            self.lists.append(Lists(lists.offsets, lists.values + sum(map(len, self.texts))))
            self.keys.append(np.where(integers(pc.binary_length(texts)) > 0, hashes(texts) & ~7 | role, GAP))
            self.texts.append(texts)

    def add_single(self, role: int, rows: np.ndarray, texts: pa.Array, keep: np.ndarray) -> None:
        """Append to event i the one token `texts[rows[i]]`, if that text is marked in `keep` and is not empty."""
        singletons = Lists(np.arange(len(texts) + 1), np.arange(len(texts), dtype=np.int32))
        self.add(role, rows, singletons.where(keep & (integers(pc.binary_length(texts)) > 0)), texts)

    def finish(self, order: np.ndarray) -> tuple[Lists, np.ndarray, pa.Array]:
        """Return the tokens of the events in this order, and the key and text of each token.

        The lists hold positions in the keys and texts. A key's low three bits are its token's role.
        """
        if not self.lists:
            return Lists.empty(len(order)), np.zeros(0, np.int64), texts_of([])
        tokens = Lists.concatenate(self.lists).join(np.column_stack(self.rows).take(order, axis=0))
        return tokens, np.concatenate(self.keys), pa.concat_arrays(self.texts)


def tally(tokens: Lists, keys: np.ndarray, texts: pa.Array, users: np.ndarray, limit: int) -> pa.Table:
    """Return a `TALLY` of the `limit` terms that most users have, sorted by key.

    `tokens`, `keys` and `texts` are the result of `Tokens.finish`. `users` has each event's user, and a user's events
    must be next to each other.
    """
    term_keys, holders, places = count_users(tokens, keys, users)
    top = _largest(holders, term_keys, limit)
    return pa.table(
        [term_keys[top], holders[top].astype(np.int64), _names(tokens, keys, texts, places[top])], TALLY.names
    )


def _names(tokens: Lists, keys: np.ndarray, texts: pa.Array, places: np.ndarray) -> pa.Array:
    """Return `role:kind:text` for the terms at these places, which are as `count_users` gives them."""
    events, at, paired = places[:, 0], places[:, 1] // 2, places[:, 1] % 2 == 1
    token = tokens.values[at]
    first = tokens.values[tokens.offsets[events]]
    role = keys[token] & 7
    kind = texts.take(pa.array(first, mask=(keys[first] & 7 != KIND) | ~np.isin(role, (WORD, ITEM))))
    before = texts.take(pa.array(tokens.values[at - 1], mask=~paired))
    text = pc.binary_join_element_wise(before, texts.take(token), pa.scalar(" ", TEXT), null_handling="skip")
    prefix = texts_of([*ROLES, "bigram"]).take(np.where(paired, len(ROLES), role))
    return pc.binary_join_element_wise(prefix, kind.fill_null(""), text, pa.scalar(":", TEXT))


def merge_tallies(tallies: Sequence[pa.Table], limit: int) -> pa.Table:
    """Add up tallies, and keep the `limit` terms with the most users."""
    tallies = [table for table in tallies if len(table)]
    if len(tallies) == 1:
        return tallies[0]
    table = pa.concat_tables([TALLY.empty_table(), *tallies])
    keys = integers(table["key"])
    order = np.argsort(keys, kind="stable")
    runs = run_offsets(keys[order])[:-1]
    users = np.add.reduceat(integers(table["users"])[order], runs)
    top = _largest(users, keys[order[runs]], limit)
    return table.take(order[runs[top]]).set_column(1, "users", [users[top]])


def _largest(counts: np.ndarray, keys: np.ndarray, limit: int) -> np.ndarray:
    """Return the positions of the `limit` largest counts, in order of key. Of equal counts the lowest keys win."""
    chosen = np.arange(len(counts))
    if len(counts) > limit:
        least = np.sort(counts)[-limit]
        above, tied = np.flatnonzero(counts > least), np.flatnonzero(counts == least)
        room = limit - len(above)
        chosen = np.concatenate([above, tied[np.argpartition(keys[tied], room - 1)[:room]]])
    return chosen[np.argsort(keys[chosen])]
