"""The base class of ad platforms, which hold one list for each campaign that is created once and then updated."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.publishing import Run
from conv_assets.publishing.destinations.base import Destination, PublishedFile, State
from conv_assets.publishing.destinations.listing import ListSync, U
from conv_assets.roster import read_roster

MAX_ATTEMPTS = 3
"""How many times an upload sends a request that the platform accepts and then fails to process."""
DESCRIPTION = "Managed by conv-assets"
"""The description that marks a list as ours. A list without it is never taken over, whatever its name."""


@dataclass(frozen=True)
class RemoteList:
    """A list as the platform describes it."""

    id: str
    name: str
    description: str


class Platform(Destination, Generic[U]):
    """An ad platform that takes the upload file named after it, such as `google.csv`."""

    Record: type[U]
    """The class of its upload records."""
    COLUMNS: ClassVar[list[str]]
    """The columns of its upload file."""
    RELEASE_PLAN: ClassVar[str] = ""
    """What a dry run says about `release`."""

    def __init__(self, name: str, project: Project, settings: Any) -> None:
        super().__init__(name, project, settings)
        self._lists: dict[str, list[RemoteList]] = {}

    @property
    @abstractmethod
    def statements(self) -> str:
        """What is declared to the platform on the user's behalf. When it changes, lists are sent again."""

    @abstractmethod
    def lists(self, account: str) -> Iterable[RemoteList]:
        """Return all of the account's lists."""

    @abstractmethod
    def create(self, account: str, name: str) -> str:
        """Create an empty list with `DESCRIPTION`, and return its id."""

    @abstractmethod
    def begin(self, sync: ListSync[U]) -> U:
        """Return the record for a new upload. `sync.upload` is still the previous one, which may be unfinished."""

    @abstractmethod
    def send(self, sync: ListSync[U]) -> tuple[State, str]:
        """Continue the upload, saving its record after each step, and return its state with a message."""

    def is_expiring(self, upload: U) -> bool:
        """Return whether a finished upload must be sent again, because the platform will soon drop its members."""
        return False

    def release(self, sync: ListSync[U]) -> str:
        """Free a list that has been emptied and is no longer wanted, if the platform limits their number.

        Returns:
            A sentence on what became of the list, or nothing.
        """
        return ""

    def tasks(self, run: Run) -> Iterable[ListSync[U]]:
        """Return a task for each audience with an upload file, and one to empty each list that has lost its file."""
        files, settings = PublishedFile.files(run), self.settings
        accounts = {campaign_key(campaign): account for campaign, account in settings.accounts.items()}
        wanted: dict[tuple[str, str], PublishedFile | None] = {
            (account, key): None
            for account in self.home.children()
            for key in (self.home / account).children()
        }
        keys = [audience.name.removeprefix("audience/") for audience in run.audiences]
        known = read_roster(run.seen_from(self.project)).campaigns if accounts else {}
        for campaign, account in settings.accounts.items():
            # A misspelt id would send that campaign's list to another advertiser's account.
            key = campaign_key(campaign)
            if key not in known and not (self.home / account / key).exists():
                raise InputError(f"accounts names {campaign!r}, which is no campaign's id.")
        for key in keys:
            if file := files.get(f"audiences/{key}/{self.name}.csv"):
                wanted[accounts.get(key, settings.account), key] = file
        if keys and not wanted:
            raise InputError(
                f'No audience has a {self.name}.csv. Add "{self.name}" to audience.destinations, and run again.'
            )
        return (ListSync(self, account, key, file) for (account, key), file in sorted(wanted.items()))

    def list_id(self, account: str, key: str, known_id: str, create: bool) -> str:
        """Return the id of the campaign's list: `known_id` if it still exists, else ours of that name, else a new one.

        Looking before creating keeps a kill, a lost reply or a lost store from making a second list. Without `create`,
        the result is empty if there is no list.
        """
        if account not in self._lists:
            self._lists[account] = list(self.lists(account))
        lists, name = self._lists[account], self.list_name(key)
        if any(remote.id == known_id for remote in lists):
            return known_id
        same_name = [remote for remote in lists if remote.name == name]
        if managed := [remote.id for remote in same_name if remote.description == DESCRIPTION]:
            return min(managed)
        if not create:
            return ""
        if same_name:
            raise InputError(
                f"Account {account} has a list named {name!r} that conv-assets did not make. Change list_name, "
                f"or give that list the description {DESCRIPTION!r} to have its members replaced."
            )
        self.forget_lists(account)  # if no reply comes, the list may exist all the same
        created = RemoteList(self.create(account, name), name, DESCRIPTION)
        self._lists[account] = [*lists, created]
        return created.id

    def forget_lists(self, account: str) -> None:
        """Have the account's lists asked for again. Call this before a request that creates or deletes one."""
        self._lists.pop(account, None)

    def list_name(self, key: str) -> str:
        """Return the name of the list of the campaign with this key."""
        return self.settings.list_name.replace("{key}", key)
