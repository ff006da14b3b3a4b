"""The interface of an upload format, and the kind of format that is a CSV file of hashed contacts."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import Upload
from conv_assets.audiences.files import output_of, write_list_csv
from conv_assets.people.contacts import FAULTS
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Folder

MIN_USERS = 100
"""The platforms are likely to refuse a list with fewer lines."""


@dataclass(frozen=True)
class UploadFiles:
    """The location of one list's upload files, to read or to write."""

    folder: Folder
    artifact: str
    """The name of the artifact whose folder that is."""
    group: str
    """`audience`, or an exclusion list: `control` or `holdout`."""
    written: Mapping[str, Upload] = field(default_factory=dict)
    """By format, what has been written there already."""
    may_be_unsent: bool = False
    """Whether the files there are of this same week, or were amended, so that they may never have been uploaded."""
    erased: Collection[str] = ()
    """Ids that no file written there may name, not even to remove them."""

    @property
    def output(self) -> Folder:
        """The folder that holds the files to publish."""
        return output_of(self.folder, self.artifact)

    def file(self, name: str) -> str:
        """Return a format's file name for this list. An exclusion list's has the prefix `exclude_`."""
        return name if self.group == "audience" else f"exclude_{name}"


class UploadFormat(ABC):
    """Writes a list as one platform takes it.

    `people` has `user_id`, best first. For a format that goes by contacts, it holds only those who may be reached
    so, with the columns of `contacts.contact_forms`. For any other it has a row for each of their ids, with
    `person_id`.
    """

    by_contact = False
    """Whether the platform matches users by their contacts, and not by their ids."""

    @abstractmethod
    def write(
        self,
        target: UploadFiles,
        people: pd.DataFrame,
        settings: AudienceSettings,
        earlier: Sequence[UploadFiles],
    ) -> tuple[Upload, dict[str, int]]:
        """Write the list. `earlier` are its published versions, which the platform may still hold.

        Returns:
            What was written, and the number of contacts or ids that had to be skipped, by reason.
        """

    @abstractmethod
    def rewrite(self, source: UploadFiles, target: UploadFiles, people: pd.DataFrame) -> Upload:
        """Write to `target` a copy of the source's files that reaches only these of its people."""

    def contacts(self, source: UploadFiles) -> pd.DataFrame:
        """Return `user_id`, and the forms of the users' contacts that the files hold."""
        return pd.DataFrame({"user_id": []}, dtype="str")


@dataclass(frozen=True)
class ContactFile(UploadFormat):
    """Writes `NAME.csv`, without duplicate lines. A file beside it says which line is whose, and holds no contact."""

    name: str
    headers: Mapping[str, str]
    """The CSV header of each form in `contacts.FORMS` that the platform takes."""
    by_contact = True

    def write(
        self,
        target: UploadFiles,
        people: pd.DataFrame,
        settings: AudienceSettings,
        earlier: Sequence[UploadFiles],
    ) -> tuple[Upload, dict[str, int]]:
        kinds = {f"{form.partition('_')[2]}_fault" for form in self.headers}
        faults = pd.concat(people[column] for column in FAULTS if column in kinds).value_counts().sort_index()
        return self.rewrite(target, target, people), {
            str(fault): int(count) for fault, count in faults.items()
        }

    def rewrite(self, source: UploadFiles, target: UploadFiles, people: pd.DataFrame) -> Upload:
        forms = list(self.headers)
        reached = people.dropna(subset=forms, how="all")
        lines = reached.groupby(forms, dropna=False, sort=False).ngroup().to_numpy()
        distinct = reached[forms].iloc[np.unique(lines, return_index=True)[1]]
        write_list_csv(target.output, target.file(f"{self.name}.csv"), distinct.rename(columns=self.headers))
        target.folder.write_table(
            target.file(f"{self.name}_lines.parquet"), reached[["user_id"]].assign(line=lines)
        )
        return Upload(
            rows=len(distinct), users=reached["user_id"].nunique(), too_small=len(distinct) < MIN_USERS
        )

    def contacts(self, source: UploadFiles) -> pd.DataFrame:
        with source.output.open(source.file(f"{self.name}.csv")) as file:
            lines = pd.read_csv(file, dtype="str", header=0, names=list(self.headers))
        owners = source.folder.read_frame(source.file(f"{self.name}_lines.parquet"))
        return owners.join(lines, on="line").drop(columns="line")
