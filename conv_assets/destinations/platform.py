"""What ad platforms have in common: one list for each campaign, found or created once, and kept up to date."""

import ipaddress
import math
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import campaign_key, fingerprint
from conv_assets.destinations.base import Destination, DestinationSettings, Published, State
from conv_assets.destinations.ledger import Lines, not_in
from conv_assets.project import Project
from conv_assets.publishing import Run
from conv_assets.roster import read_roster

BATCH = 10_000
"""The most lines in one request, at Google and at Meta."""
MOST_TRIES = 3
"""How often something that a platform took and then failed to process is sent in one upload."""
DESCRIPTION = "Managed by conv-assets"
"""Marks a list as ours. One without it is never taken over, whatever its name."""
_RECORD = "upload.json"


def _digits(typed: object) -> str:
    """An account's id as the platform shows it, `123-456-7890` or `act_123`, without the decoration."""
    digits = str(typed).strip().removeprefix("act_").replace("-", "").replace(" ", "")
    if not (digits.isascii() and digits.isdigit()):
        raise ValueError("an account's id is a number, such as 123-456-7890")
    return digits


def _private_line(url: str) -> str:
    parsed = urlsplit(url)
    with suppress(ValueError):
        if parsed.scheme == "https" or ipaddress.ip_address(parsed.hostname or "").is_loopback:
            return url.rstrip("/")
    raise ValueError("logins and contacts are sent there, so it must start with https://")


Account = Annotated[str, BeforeValidator(_digits)]
Endpoint = Annotated[str, AfterValidator(_private_line)]


class PlatformSettings(DestinationSettings):
    """The keys of every ad platform."""

    account: Account
    accounts: dict[str, Account] = Field(default_factory=dict)
    """Other accounts, by campaign id."""
    list_name: str = Field(default="conv-assets {key}", pattern=r"\{key\}")


class Upload(BaseModel):
    """How far one version of a list has got. A platform adds what it needs to go on after a kill."""

    list_id: str = ""
    version: str = ""
    lines: int = 0
    state: State = "waiting"
    message: str = ""


@dataclass(frozen=True)
class RemoteList:
    """A list as the platform describes it."""

    id: str
    name: str
    description: str


U = TypeVar("U", bound=Upload)


class Platform(Destination, Generic[U]):
    """An ad platform that takes the upload file named after it, such as `google.csv`."""

    Record: type[U]
    COLUMNS: ClassVar[list[str]]
    """Those of its upload file."""

    def __init__(self, name: str, project: Project, settings: Any) -> None:
        super().__init__(name, project, settings)
        self._lists: dict[str, list[RemoteList]] = {}

    @property
    @abstractmethod
    def statements(self) -> str:
        """What is declared to the platform on the user's word. When it changes, lists are sent again."""

    @abstractmethod
    def lists(self, account: str) -> Iterable[RemoteList]:
        """All of the account's lists."""

    @abstractmethod
    def create(self, account: str, name: str) -> str:
        """Create an empty list with `DESCRIPTION`, and return its id."""

    @abstractmethod
    def begin(self, listing: "Listing[U]") -> U:
        """The record for a new upload. The listing still has the last one, which may be unfinished."""

    @abstractmethod
    def send(self, listing: "Listing[U]") -> tuple[State, str]:
        """Go on with the listing's upload, saving it after each step."""

    def tasks(self, run: Run) -> Iterable["Listing[U]"]:
        """A list for each audience with an upload file, and an empty one for each that no longer has any."""
        files, settings = Published.files(run), self.settings
        accounts = {campaign_key(campaign): account for campaign, account in settings.accounts.items()}
        wanted: dict[tuple[str, str], Published | None] = {
            (account, key): None
            for account in self.home.children()
            for key in (self.home / account).children()
        }
        keys = [audience.name.removeprefix("audience/") for audience in run.audiences]
        known = read_roster(run.seen_from(self.project)).campaigns if accounts else {}
        for campaign in (each for each in settings.accounts if campaign_key(each) not in known):
            # A misspelt id would send that campaign's list to another advertiser's account.
            if not (self.home / settings.accounts[campaign] / campaign_key(campaign)).exists():
                raise InputError(f"accounts names {campaign!r}, which is no campaign's id.")
        for key in keys:
            if file := files.get(f"audiences/{key}/{self.name}.csv"):
                wanted[accounts.get(key, settings.account), key] = file
        if keys and not wanted:
            raise InputError(
                f'No audience has a {self.name}.csv. Add "{self.name}" to audience.destinations, and run again.'
            )
        return (Listing(self, account, key, file) for (account, key), file in sorted(wanted.items()))

    def list_id(self, account: str, key: str, known_id: str, create: bool) -> str:
        """The campaign's list: the known one if it still exists, else ours of that name, else a new one.

        Looking before creating is what keeps a kill, a lost reply or a lost store from making a second list.
        Without `create`, the id is empty if there is no list.
        """
        if account not in self._lists:
            self._lists[account] = list(self.lists(account))
        lists, name = self._lists[account], self.list_name(key)
        if any(each.id == known_id for each in lists):
            return known_id
        namesakes = [each for each in lists if each.name == name]
        if ours := [each.id for each in namesakes if each.description == DESCRIPTION]:
            return min(ours)
        if not create:
            return ""
        if namesakes:
            raise InputError(
                f"Account {account} has a list named {name!r} that conv-assets did not make. Change list_name, "
                f"or give that list the description {DESCRIPTION!r} to have its members replaced."
            )
        del self._lists[account]  # if no reply comes, the list may exist all the same
        created = RemoteList(self.create(account, name), name, DESCRIPTION)
        self._lists[account] = [*lists, created]
        return created.id

    def list_name(self, key: str) -> str:
        return self.settings.list_name.replace("{key}", key)


class Listing(Generic[U]):
    """The task of keeping one campaign's list in one account equal to a file, or empty if there is none."""

    def __init__(self, platform: Platform[U], account: str, key: str, file: Published | None) -> None:
        self.platform, self.account, self.key, self.file = platform, account, key, file
        self.version = fingerprint([account, file and [file.checksum, platform.statements]])
        self._folder = platform.home / account / key

    @cached_property
    def upload(self) -> U:
        return self.platform.Record.model_validate(self._folder.read_record(_RECORD) or {})

    @cached_property
    def lines(self) -> Lines:
        return Lines.read(self._folder, self.platform.COLUMNS)

    def save(self) -> None:
        self._folder.replace_record(_RECORD, self.upload.model_dump(mode="json"))

    def forget_leavers(self) -> None:
        """Call this once the platform has confirmed that they are gone."""
        self.lines = Lines(self.lines.members, self.lines.leavers[:0])
        self.lines.write(self._folder)

    @property
    def _is_current(self) -> bool:
        """Whether the stored upload is of this version, and has ended well or can go on."""
        upload = self.upload
        if upload.version != self.version or upload.state == "failed":
            return False
        return upload.state != "waiting" or len(self.lines.members) == upload.lines

    def _begin(self) -> bool:
        """Start an upload of this version. False if there is nobody to add and no list to empty."""
        upload, lines = self.platform.begin(self), self.lines.moved_to(self.file)
        list_id = self.platform.list_id(self.account, self.key, self.upload.list_id, len(lines.members) > 0)
        if not list_id:
            self._folder.remove()
            return False
        if list_id != self.upload.list_id:
            upload = self.platform.Record()
        # The lines are stored before any is sent, and meanwhile the record claims no version.
        self.upload = upload.model_copy(update={"list_id": list_id, "lines": len(lines.members)})
        self.save()
        lines.write(self._folder)
        self.lines, self.upload.version = lines, self.version
        self.save()
        return True

    def advance(self) -> tuple[State, str]:
        if not self._is_current and not self._begin():
            return "delivered", "No member has a contact to send, so there is no list."
        upload = self.upload
        if upload.state == "waiting":
            try:
                upload.state, upload.message = self.platform.send(self)
            except InputError as refusal:
                upload.state, upload.message = "failed", self.platform.censored(str(refusal))
            self.save()
        return upload.state, f"List {upload.list_id} in account {self.account}: {upload.message}"

    def preview(self) -> str:
        name = f"{self.platform.list_name(self.key)!r} in account {self.account}"
        if self._is_current:
            return (
                f"{name}: {'go on with its upload' if self.upload.state == 'waiting' else 'nothing to send'}."
            )
        lines = self.lines.moved_to(self.file)
        if self.file is None or lines.members.empty:
            return f"{name}: empty it (leaving: {len(lines.leavers):,})."
        count, new = len(lines.members), len(not_in(lines.members, self.lines.members))
        return (
            f"{name}{'' if self.upload.list_id else ', created if absent'}: send {self.file.path} "
            f"(lines: {count:,}, batches: {math.ceil(count / BATCH)}, new: {new:,}, "
            f"leaving: {len(lines.leavers):,}). {self.platform.statements}"
        )
