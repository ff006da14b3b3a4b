"""What the store remembers of one list on a platform, which cannot be asked who is in it."""

import io
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from conv_assets.project.store import Folder
from conv_assets.publishing.destinations.base import Published

_FILE = "lines.parquet"


@dataclass(frozen=True)
class Lines:
    """Hashed contacts, with the columns of the platform's upload file and `""` for a blank."""

    members: pd.DataFrame
    """The lines that the list is to hold."""
    leavers: pd.DataFrame
    """Lines that were sent earlier, are no longer wanted, and may still be there."""

    @staticmethod
    def read(folder: Folder, columns: list[str]) -> "Lines":
        """No lines, if none were stored or the file is damaged."""
        try:
            stored = folder.read_frame(_FILE)
        except (FileNotFoundError, pa.ArrowInvalid):
            return Lines(nobody := pd.DataFrame(columns=columns, dtype="str"), nobody)
        return Lines(stored.loc[~stored["leaves"], columns], stored.loc[stored["leaves"], columns])

    def write(self, folder: Folder) -> None:
        rows = pd.concat([self.members.assign(leaves=False), self.leavers.assign(leaves=True)])
        folder.replace_bytes(_FILE, rows.to_parquet(index=False))

    def moved_to(self, file: Published | None) -> "Lines":
        """With the upload file's lines as the members, or none if there is no file. All others leave."""
        members = self.members[:0]
        if file is not None:
            members = pd.read_csv(io.BytesIO(file.read()), dtype="str", na_filter=False)[list(members)]
        return Lines(members, not_in(pd.concat([self.members, self.leavers]).drop_duplicates(), members))


def not_in(lines: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """The lines that are not among the others, in their order."""
    marked = lines.merge(others.drop_duplicates(), how="left", indicator=True)
    return lines[(marked["_merge"] == "left_only").to_numpy()]
