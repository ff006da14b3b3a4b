"""Takes every trace of some ids out of the kept runs, which can still be scored from and rolled back to afterwards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from conv_assets.audiences import uploads, withdrawal
from conv_assets.audiences.refusals import stored as refusals
from conv_assets.audiences.uploads import xandr
from conv_assets.features import erasure, pieces, profiles
from conv_assets.people import directory
from conv_assets.project import Project, Scope
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Artifact, Folder
from conv_assets.publishing.history import AMENDED, TABLE, History, Run, amended
from conv_assets.publishing.repair import repair_artifact
from conv_assets.response import user_signals
from conv_assets.seeds.candidates import draws_of

_ID_COLUMNS = ("user_id", "person_id", "profile_id")
_POOLED_FIT, _REFERENCE = "pooled_fit", "reference.arrow"


class Scrubber:
    """Replaces each artifact that names one of the ids by a copy that does not.

    Attributes:
        xandr_removals: The lines that would take the ids out of the Xandr segments which they were put in.
    """

    def __init__(self, project: Project, today: Scope, user_ids: pd.Series) -> None:
        """`today` holds the stored `users`, and its store takes working files."""
        self.project, self.today, self.user_ids = project, today, user_ids
        self.xandr_removals: set[str] = set()
        self._copies: dict[str, Artifact] = {}

    def scrub(self, history: History) -> History:
        """Return the history without the ids. What is damaged cannot be searched, and so is left out."""
        runs = []
        for run in history.runs:
            sound = {
                name: kept for name, kept in run.artifacts.items() if repair_artifact(self.project, kept)
            }
            if len(sound) == len(run.artifacts) or run.number == history.serving:
                runs.append(self._scrub_run(run, sound))
        return replace(history, runs=tuple(runs))

    def _scrub_run(self, run: Run, sound: dict[str, Artifact]) -> Run:
        for artifact in sound.values():  # runs share many of their artifacts
            if artifact.folder.path not in self._copies:
                self._copies[artifact.folder.path] = self._scrub_artifact(artifact)
        artifacts = {name: self._copies[artifact.folder.path] for name, artifact in sound.items()}
        artifacts.pop(TABLE, None)  # it is written again when the run is put in service
        return replace(run, artifacts=artifacts, file=None)

    def _scrub_artifact(self, artifact: Artifact) -> Artifact:
        kind = artifact.name.partition("/")[0]
        if withdrawal.lists_users(artifact):
            return self._scrub_list(artifact)
        if kind in (profiles.NAME, pieces.PREFIX, user_signals.NAME):
            if files := erasure.files_with_users(artifact, self.user_ids):
                return self._copy(
                    artifact, partial(erasure.copy_without_users, artifact, files, self.user_ids)
                )
        elif kind in (refusals.NAME, directory.NAME):
            return self._copy(artifact, partial(self._copy_other_rows, artifact))
        elif kind == _POOLED_FIT and artifact.folder.exists(_REFERENCE):
            return self._scrub_reference(artifact)
        return artifact

    def _copy(self, artifact: Artifact, write: Callable[[Folder], None]) -> Artifact:
        """Return a version of the artifact with the files that `write` gives, and the same facts."""
        folder = self.project.store.new_version(AMENDED)
        write(folder)
        return replace(artifact, folder=folder).sealed()

    def _scrub_list(self, artifact: Artifact) -> Artifact:
        places = uploads.upload_files_of(artifact).values()
        removals = {line for place in places for line in xandr.removal_lines(place, self.user_ids)}
        self.xandr_removals |= removals
        is_named = removals or is_in(withdrawal.listed_users(artifact), self.user_ids).any()
        if not is_named and not withdrawal.holds_contacts(artifact):
            return artifact
        write = partial(withdrawal.without_users, self.today, artifact, user_ids=self.user_ids, erase=True)
        return amended(self.project, artifact, write)

    def _copy_other_rows(self, artifact: Artifact, target: Folder) -> None:
        for file in artifact.folder.files():
            rows = artifact.folder.read_frame(file)
            for column in rows.columns.intersection(_ID_COLUMNS):
                rows = rows[~is_in(rows[column], self.user_ids)]
            target.write_table(file, rows)

    def _scrub_reference(self, artifact: Artifact) -> Artifact:
        """The models are scaled on a sample of profiles. A profile stays in it, but loses the hash of its id."""
        arrays = artifact.folder.read_arrays(_REFERENCE)
        is_theirs = np.isin(arrays["draws"], draws_of(self.user_ids))
        if not is_theirs.any():
            return artifact

        def write(target: Folder) -> None:
            for file in artifact.folder.files():
                target.write_bytes(file, artifact.folder.read_bytes(file))
            target.write_arrays(_REFERENCE, arrays | {"draws": np.where(is_theirs, np.nan, arrays["draws"])})

        return self._copy(artifact, write)
