"""`conv-assets erase`: removes people from the store, the kept runs and the output, and keeps them out.

The erasure is recorded first, and each later step can be repeated. So after a kill, the same command finishes the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.audiences.refusals.stored import listed_store, remembered
from conv_assets.audiences.refusals.today import read_today
from conv_assets.ingest import read_table
from conv_assets.ingest.cleaning.screening import ERASED, stored_file_facts
from conv_assets.people import links
from conv_assets.people.addresses import email_forms
from conv_assets.people.erasures import record_erasure
from conv_assets.people.matching import contact_holders
from conv_assets.project import Project, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.ids import is_in
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Folder
from conv_assets.project.store.artifacts import HELD
from conv_assets.publishing.history import History, sweep
from conv_assets.publishing.lock import SERVICE, exclusive
from conv_assets.publishing.privacy.data_subjects import ids_of_people, with_scratch_store
from conv_assets.publishing.privacy.ledgers import forget_users
from conv_assets.publishing.privacy.lookup import holdings, table_rows
from conv_assets.publishing.privacy.scrubbing import Scrubber
from conv_assets.publishing.service import serve

_LASTING = (
    *("ledgers", "history", "deliveries", "run.lock", "service.lock", "lock", "service_lock"),
    *("campaigns", "creatives", "campaign_roster", "landing_pages", "crawl_cache"),
)
"""The folders of the store that are not cleared: those that no run can give again, and those that name no user."""


@dataclass(frozen=True)
class Erasure:
    """What an erasure did, and what is left to the user.

    Attributes:
        ids: The number of ids that were erased.
        unknown: The names of whom nothing is held. They were not recorded.
        input_rows: By input file, the number of rows of erased people that it still holds.
        xandr_removals: The lines that take the ids out of their Xandr segments. No file holds them.
        faults: Why some input table could not be read.
    """

    ids: int
    unknown: list[str]
    input_rows: dict[str, int]
    xandr_removals: list[str]
    faults: list[str]


def _read_input(project: Project) -> tuple[dict[str, int], list[str]]:
    """Bring the stored tables up to date. Return the rows of erased people by file, and the faults of the tables."""
    rows, faults = dict[str, int](), []
    for name in sorted(tables.SCHEMAS, key=lambda name: name == "ad_events"):  # it rests on the others
        scope = replace(project, store=listed_store(project)) if name == "opt_outs" else project
        try:
            read_table(scope, name)
        except InputError as fault:
            faults.append(str(fault))
        for file in stored_file_facts(scope, name):
            if count := file.dropped.get(ERASED):
                rows[file.file] = max(count, rows.get(file.file, 0))
    return rows, list(dict.fromkeys(faults))


def _own_contacts(scratch: Project, user_ids: pd.Series) -> pd.DataFrame:
    """Return `user_id, contact` for the contacts that these ids hold and nobody else does."""
    stored_links = scratch.store.get(links.NAME)
    held = [pd.DataFrame(columns=["user_id", "contact"], dtype="str")]
    for holders in contact_holders(scratch, stored_links):
        held.append(holders.loc[is_in(holders["user_id"], user_ids), ["user_id", "contact"]])
    contacts = pd.concat(held)
    for holders in contact_holders(scratch, stored_links):
        of_others = holders.loc[~is_in(holders["user_id"], user_ids), "contact"]
        contacts = contacts[~is_in(contacts["contact"], of_others)]
    return contacts


def _own_emails(project: Project, user_ids: pd.Series, contacts: pd.DataFrame) -> list[str]:
    """Return the ids' email addresses as `users` spells them, as far as they are among their own contacts."""
    emails = {row["email"] for row in table_rows(project, user_ids).get("contacts", []) if "email" in row}
    own_contacts = set(contacts["contact"])
    return [email for email in emails if email_forms(email)[1] in own_contacts]


def _refuse_contacts(project: Project, contacts: pd.DataFrame) -> None:
    """Record that any later id with one of these contacts is an opt-out.

    The erased ids must have left the store. Else their refusal would spread to whoever shared a device with them.
    """
    key = DigestKey.read(project)
    sources, values = key.digests(contacts["user_id"]), key.digests(contacts["contact"])
    refused = refusal_ledger.ledger_rows(refusal_ledger.CONTACT, sources, values)
    refusal_ledger.LEDGER.write(project, refusal_ledger.tidied(pd.concat([remembered(project), refused])))


def _clear(folder: Folder, spared: set[str]) -> None:
    """Remove everything below the folder but the paths in `spared`."""
    for child in (folder / name for name in folder.children()):
        if any(path.startswith(f"{child.path}/") for path in spared):
            _clear(child, spared)
        elif child.path not in spared:
            child.remove()


def _clear_working_files(project: Project) -> None:
    """Remove from the store all that the kept runs do not need. The next run builds it again."""
    root = project.store.root
    kept = {artifact.folder.path for run in History.read(project).runs for artifact in run.artifacts.values()}
    _clear(root, {*kept, *(f"{path}{HELD}" for path in kept), *((root / name).path for name in _LASTING)})


def erase(project: Project, names: Sequence[str]) -> Erasure:
    """Erase the people with these ids or contacts, under all their ids. It waits for a run that is under way."""
    with exclusive(project), exclusive(project, SERVICE), with_scratch_store(project) as scratch:
        project.store.drop_damaged(project.engine.local)
        _, faults = _read_input(project)
        people = ids_of_people(scratch, names)
        unknown = [name for name, user_ids in people.items() if not holdings(project, user_ids)]
        if len(unknown) == len(people):
            return Erasure(0, unknown, {}, [], faults)
        user_ids = pd.concat([ids for name, ids in people.items() if name not in unknown]).drop_duplicates()

        contacts = _own_contacts(scratch, user_ids)
        record_erasure(project, [*user_ids, *_own_emails(project, user_ids, contacts)])
        scrubber = Scrubber(project, scratch, user_ids)
        history = scrubber.scrub(History.read(project))
        if history.in_service:
            with read_today(project) as today:
                serve(project, history, history.in_service, today)
        forget_users(project, DigestKey.read(project).digests(user_ids))
        sweep(project)
        _clear_working_files(project)
        _refuse_contacts(project, contacts)
        input_rows, faults = _read_input(project)
    return Erasure(len(user_ids), unknown, input_rows, sorted(scrubber.xandr_removals), faults)
