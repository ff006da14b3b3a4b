"""One campaign's list on an ad platform, and how far its latest upload has got."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from pydantic import BaseModel

from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.publishing.destinations.base import Published, State
from conv_assets.publishing.destinations.ledger import Lines, not_in

if TYPE_CHECKING:
    from conv_assets.publishing.destinations.platform import Platform


BATCH = 10_000
"""The most lines in one request, at Google and at Meta."""
_RECORD = "upload.json"


class Upload(BaseModel):
    """How far one version of a list has got. A platform adds what it needs to go on after a kill."""

    list_id: str = ""
    version: str = ""
    lines: int = 0
    state: State = "waiting"
    message: str = ""


U = TypeVar("U", bound=Upload)


class Listing(Generic[U]):
    """The task of keeping one campaign's list in one account equal to a file, or empty if there is none."""

    def __init__(self, platform: "Platform[U]", account: str, key: str, file: Published | None) -> None:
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
