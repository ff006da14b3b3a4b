"""What ad platforms have in common: one list for each campaign, found or created once, and kept up to date."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.publishing import Run
from conv_assets.publishing.destinations.base import Destination, Published, State
from conv_assets.publishing.destinations.listing import Listing, U
from conv_assets.roster import read_roster

MOST_TRIES = 3
"""How often something that a platform took and then failed to process is sent in one upload."""
DESCRIPTION = "Managed by conv-assets"
"""Marks a list as ours. One without it is never taken over, whatever its name."""


@dataclass(frozen=True)
class RemoteList:
    """A list as the platform describes it."""

    id: str
    name: str
    description: str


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
    def begin(self, listing: Listing[U]) -> U:
        """The record for a new upload. The listing still has the last one, which may be unfinished."""

    @abstractmethod
    def send(self, listing: Listing[U]) -> tuple[State, str]:
        """Go on with the listing's upload, saving it after each step."""

    def tasks(self, run: Run) -> Iterable[Listing[U]]:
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
