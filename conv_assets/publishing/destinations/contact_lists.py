"""The store's copy of one list on an ad platform. It is needed because platforms do not reveal a list's members."""

import io
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from conv_assets.project.store import Folder
from conv_assets.publishing.destinations.base import PublishedFile

_FILE = "lines.parquet"


@dataclass(frozen=True)
class ContactList:
    """Lines of hashed contacts, with the columns of the platform's upload file and `""` for a blank."""

    members: pd.DataFrame
    """The lines that the list is to hold."""
    removals: pd.DataFrame
    """Lines that were sent earlier, are no longer wanted, and may still be there."""

    @staticmethod
    def read(folder: Folder, columns: list[str]) -> "ContactList":
        """Return the stored list, or an empty one if the file is missing or damaged."""
        try:
            stored = folder.read_frame(_FILE)
        except (FileNotFoundError, pa.ArrowInvalid):
            empty = pd.DataFrame(columns=columns, dtype="str")
            return ContactList(empty, empty)
        return ContactList(stored.loc[~stored["leaves"], columns], stored.loc[stored["leaves"], columns])

    def write(self, folder: Folder) -> None:
        """Replace the stored list atomically."""
        rows = pd.concat([self.members.assign(leaves=False), self.removals.assign(leaves=True)])
        folder.replace_bytes(_FILE, rows.to_parquet(index=False))

    def with_members_from(self, file: PublishedFile | None) -> "ContactList":
        """Return a list whose members are the file's lines, if there is a file. All other lines become removals."""
        members = self.members[:0]
        if file is not None:
            members = pd.read_csv(io.BytesIO(file.read()), dtype="str", na_filter=False)[list(members)]
        return ContactList(
            members, not_in(pd.concat([self.members, self.removals]).drop_duplicates(), members)
        )


def not_in(lines: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Return the lines that are not among the others, in their order."""
    marked = lines.merge(others.drop_duplicates(), how="left", indicator=True)
    return lines[(marked["_merge"] == "left_only").to_numpy()]
