"""Writes `xandr.txt`, for Xandr's batch segment service.

A segment keeps a user until a line removes them, or they expire. A line is `USER,SEGMENT:MINUTES`, where
`SEGMENT` is an integer id, or a code that `:MEMBER` follows if the member is known.
"""

import re
from collections.abc import Sequence

import pandas as pd

from conv_assets.audiences.facts import Upload
from conv_assets.audiences.uploads.base import UploadFiles, UploadFormat
from conv_assets.project.basics.ids import is_in
from conv_assets.project.settings.audience import AudienceSettings

_REMOVE = "-1"
_FILE_BYTES = 500_000_000
"""The most that Xandr takes in one file."""
_EXTERNAL_ID = r"[A-Za-z0-9_.-]+"
"""An id that held a separator would be read as someone else's."""
_LARGEST_ID = str(2**63 - 1)
_LINE = re.compile(r"^([^,\n]+),(.+):(-?\d+)$", re.MULTILINE)


def _is_usable(user_ids: pd.Series, settings: AudienceSettings) -> pd.Series:
    """Return whether Xandr can take each id. Its own are positive integers of 64 bits."""
    if settings.xandr_external_ids:
        return user_ids.str.fullmatch(_EXTERNAL_ID)
    is_in_range = (user_ids.str.len() < len(_LARGEST_ID)) | (user_ids <= _LARGEST_ID)
    return user_ids.str.fullmatch("[1-9][0-9]{0,18}") & is_in_range


def _segment(group: str, settings: AudienceSettings) -> str:
    """Return the fields that name a list's segment."""
    segment = {
        "audience": settings.xandr_segment,
        "control": settings.xandr_control_segment,
        "holdout": settings.xandr_holdout_segment,
    }[group]
    return f"{segment}:{settings.xandr_member_id}" if settings.xandr_member_id else segment


def _has_form_of(segments: pd.Series, segment: str) -> pd.Series:
    """Return whether each of the segments is named by the same fields as `segment`. One file cannot mix them."""
    return (segments.str.isdigit() == segment.isdigit()) & (segments.str.contains(":") == (":" in segment))


def _file_name(location: UploadFiles, number: int) -> str:
    return location.file("xandr.txt" if number == 1 else f"xandr-{number}.txt")


def _write(
    target: UploadFiles, additions: pd.DataFrame, earlier: pd.DataFrame, people: pd.DataFrame
) -> Upload:
    """Write the additions, and then a removal for each of the `earlier` lines that they do not renew.

    What does not fit into one file goes on in the next. No pair of user and segment has two lines, so the
    files may be uploaded in any order.
    """
    earlier = earlier[~earlier["user_id"].isin(target.erased)]
    new_pairs = additions["user_id"] + "," + additions["segment"] + ":"
    old_pairs = earlier["user_id"] + "," + earlier["segment"] + ":"
    removals = old_pairs[~is_in(old_pairs, new_pairs)].drop_duplicates().sort_values() + _REMOVE
    lines = pd.concat([new_pairs + additions["minutes"], removals]) + "\n"
    unwritten = "".join(lines.tolist()).encode()
    file_count = 0
    while unwritten or not file_count:
        file_count += 1
        end = unwritten.rfind(b"\n", 0, _FILE_BYTES) + 1
        target.output.write_bytes(_file_name(target, file_count), unwritten[:end])
        unwritten = unwritten[end:]
    users = people.loc[is_in(people["user_id"], additions["user_id"]), "person_id"].nunique()
    return Upload(rows=len(lines), users=users, removals=len(removals), files=file_count)


def _read(source: UploadFiles) -> pd.DataFrame:
    """Return the files' `user_id, segment, minutes`. There are no rows if the list has no Xandr file."""
    file_count = source.written["xandr"].files if "xandr" in source.written else 0
    text = b"".join(source.output.read_bytes(_file_name(source, number + 1)) for number in range(file_count))
    return pd.DataFrame(_LINE.findall(text.decode()), columns=["user_id", "segment", "minutes"], dtype="str")


def removal_lines(source: UploadFiles, user_ids: pd.Series) -> list[str]:
    """Return a line that removes each of these users from each segment for which the files name them."""
    lines = _read(source)
    lines = lines[is_in(lines["user_id"], user_ids)]
    return (lines["user_id"] + "," + lines["segment"] + f":{_REMOVE}").tolist()


def _possibly_in_segment(source: UploadFiles) -> pd.DataFrame:
    """Return the lines that add a user and, if the files may be unsent, also those that remove one."""
    lines = _read(source)
    return lines if source.may_be_unsent else lines[lines["minutes"] != _REMOVE]


class Xandr(UploadFormat):
    """Adds a list's ids to its segment, and removes those that have left it."""

    def write(
        self,
        target: UploadFiles,
        people: pd.DataFrame,
        settings: AudienceSettings,
        earlier: Sequence[UploadFiles],
    ) -> tuple[Upload, dict[str, int]]:
        segment = _segment(target.group, settings)
        usable = people["user_id"][_is_usable(people["user_id"], settings)]
        minutes = str(settings.xandr_days * 24 * 60)
        additions = pd.DataFrame({"user_id": usable, "segment": segment, "minutes": minutes}, dtype="str")
        old_lines = pd.concat([additions[:0], *map(_possibly_in_segment, earlier)], ignore_index=True)
        # Xandr reads all of an account's files by one layout, and refuses a line of any other.
        old_lines = old_lines[
            _is_usable(old_lines["user_id"], settings) & _has_form_of(old_lines["segment"], segment)
        ]
        written = _write(target, additions, old_lines, people)
        return written, {"bad_xandr_id": people["person_id"].nunique() - written.users}

    def rewrite(self, source: UploadFiles, target: UploadFiles, people: pd.DataFrame) -> Upload:
        lines = _read(source)
        staying = lines[(lines["minutes"] != _REMOVE) & is_in(lines["user_id"], people["user_id"])]
        return _write(target, staying, lines, people)


FORMAT = Xandr()
