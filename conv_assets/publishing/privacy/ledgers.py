"""All the ledgers of a data folder, for what must be done to every one of them. The caller holds the service lock."""

from dataclasses import replace

import numpy as np

from conv_assets.audiences import converters, sides
from conv_assets.audiences.incrementality.conversions import CONVERSIONS
from conv_assets.audiences.incrementality.reconciling import GOALS
from conv_assets.audiences.incrementality.record import HOME, LISTS, assignments_ledger
from conv_assets.audiences.incrementality.source_files import SOURCE_FILES
from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.people import erasures
from conv_assets.project import Scope
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger


def ledgers_of_users(scope: Scope) -> list[Ledger]:
    """Return the ledgers that record what users did or were assigned to, under their digest in the column `user`."""
    keys = {file.partition(".")[0] for file in (scope.store.ledger_root / HOME).children()}
    assignments = [replace(assignments_ledger(""), name=f"{HOME}/{key}") for key in sorted(keys)]
    return [converters.LEDGER, CONVERSIONS, sides.INHERITED, sides.FIRST_KNOWN, *assignments]


def prepare_ledgers(scope: Scope) -> None:
    """Create the key of the digests if there is none, convert ledgers that hold plain ids, and mend damaged copies."""
    key = DigestKey.read(scope)
    is_new = key.is_provisional
    if is_new:
        refusal_ledger.LEDGER.read(scope)  # raises if the key is lost
        key = DigestKey.create()
    key.write(scope)
    if is_new or refusal_ledger.LEDGER.is_outdated(scope):
        # The refusals come last: the converters are converted with their help, and they mark the work as done.
        for ledger in (*ledgers_of_users(scope), LISTS, refusal_ledger.LEDGER):
            ledger.rewrite(scope)
    for ledger in (
        converters.LEDGER,
        erasures.LEDGER,
        sides.INHERITED,
        sides.FIRST_KNOWN,
        GOALS,
        SOURCE_FILES,
    ):
        ledger.mend(scope)


def forget_users(scope: Scope, digests: np.ndarray) -> None:
    """Remove these users from the `ledgers_of_users`."""
    for ledger in ledgers_of_users(scope):
        if (rows := ledger.read(scope)) is not None:
            ledger.write(scope, rows[~rows["user"].isin(digests)])
