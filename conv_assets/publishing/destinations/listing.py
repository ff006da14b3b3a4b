"""The task of keeping one campaign's list on an ad platform in sync, and the record of its latest upload."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from pydantic import BaseModel

from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.publishing.destinations.base import PublishedFile, State
from conv_assets.publishing.destinations.contact_lists import ContactList, not_in

if TYPE_CHECKING:
    from conv_assets.publishing.destinations.platform import Platform


BATCH_LINES = 10_000
"""The maximum number of lines in one request, at Google and at Meta."""
_RECORD = "upload.json"


class UploadRecord(BaseModel):
    """The progress of uploading one version of a list. A platform adds what it needs to resume after a kill."""

    list_id: str = ""
    version: str = ""
    lines: int = 0
    state: State = "waiting"
    message: str = ""


U = TypeVar("U", bound=UploadRecord)


class ListSync(Generic[U]):
    """The task of keeping one campaign's list in one account equal to a file, or empty if there is none."""

    def __init__(self, platform: "Platform[U]", account: str, key: str, file: PublishedFile | None) -> None:
        self.platform = platform
        self.account = account
        self.key = key
        self.file = file
        self.version = fingerprint([account, file and [file.checksum, platform.statements]])
        self._folder = platform.home / account / key

    @cached_property
    def upload(self) -> U:
        """The record of the latest upload. Call `save` after changing it."""
        return self.platform.Record.model_validate(self._folder.read_record(_RECORD) or {})

    @cached_property
    def lines(self) -> ContactList:
        """The members of the latest upload, and the lines that are still to be removed."""
        return ContactList.read(self._folder, self.platform.COLUMNS)

    def save(self) -> None:
        """Store the record of the upload."""
        self._folder.replace_record(_RECORD, self.upload.model_dump(mode="json"))

    def clear_removals(self) -> None:
        """Forget the lines to remove. Call this once the platform has confirmed that they are gone."""
        self.lines = ContactList(self.lines.members, self.lines.removals[:0])
        self.lines.write(self._folder)

    @property
    def _is_current(self) -> bool:
        """Whether the stored upload is of this version, and has succeeded or can be resumed."""
        upload = self.upload
        if upload.version != self.version or upload.state == "failed":
            return False
        if upload.state != "waiting":
            return not self.platform.is_expiring(upload)
        return len(self.lines.members) == upload.lines

    def _begin(self) -> bool:
        """Start an upload of this version. Return False if there is nobody to add and no list to empty."""
        upload = self.platform.begin(self)
        lines = self.lines.with_members_from(self.file)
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
        self.lines = lines
        self.upload.version = self.version
        self.save()
        return True

    def advance(self) -> tuple[State, str]:
        """Start or resume the upload, and return its state with a message."""
        if not self._is_current and not self._begin():
            return "delivered", "No member has a contact to send, so there is no list."
        upload = self.upload
        if upload.state == "waiting":
            try:
                upload.state, upload.message = self.platform.send(self)
            except InputError as refusal:
                upload.state, upload.message = "failed", self.platform.redact(str(refusal))
            self.save()
        message = f"List {upload.list_id} in account {self.account}: {upload.message}"
        if self.file is None and upload.state == "delivered":
            message = f"{message} {self.platform.release(self)}".rstrip()
        return upload.state, message

    def preview(self) -> str:
        """Describe what would be sent."""
        name = f"{self.platform.list_name(self.key)!r} in account {self.account}"
        release = self.platform.RELEASE_PLAN if self.file is None else ""
        if self._is_current:
            action = "go on with its upload" if self.upload.state == "waiting" else "nothing to send"
            return f"{name}: {action}. {release}".rstrip()
        lines = self.lines.with_members_from(self.file)
        if self.file is None or lines.members.empty:
            return f"{name}: empty it (leaving: {len(lines.removals):,}). {release}".rstrip()
        count, new = len(lines.members), len(not_in(lines.members, self.lines.members))
        return (
            f"{name}{'' if self.upload.list_id else ', created if absent'}: send {self.file.path} "
            f"(lines: {count:,}, batches: {math.ceil(count / BATCH_LINES)}, new: {new:,}, "
            f"leaving: {len(lines.removals):,}). {self.platform.statements}"
        )
