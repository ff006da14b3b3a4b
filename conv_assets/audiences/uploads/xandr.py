"""`xandr.txt`, for Xandr's batch segment service. A segment keeps a user until a line removes them, or they expire."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import Upload
from conv_assets.audiences.uploads.base import Format, Place
from conv_assets.project.basics.ids import among
from conv_assets.project.settings.audience import AudienceSettings

_REMOVE = "-1"
_FILE_BYTES = 500_000_000
"""The most that Xandr takes in one file."""
_ID = r"[A-Za-z0-9_.-]+"


def _name(place: Place, number: int) -> str:
    return place.file("xandr.txt" if number == 1 else f"xandr-{number}.txt")


def _write(place: Place, additions: pd.DataFrame, earlier: pd.DataFrame, people: pd.DataFrame) -> Upload:
    """The additions, then a removal for each of the earlier lines that they do not renew.

    What does not fit into one file goes on in the next. No pair of user and segment has two lines, so the
    files may be uploaded in any order.
    """
    earlier = earlier[~earlier["user_id"].isin(place.erased)]
    pairs, old = (lines["user_id"] + "," + lines["segment"] + ":" for lines in (additions, earlier))
    removals = old[~among(old, pairs)].drop_duplicates().sort_values() + _REMOVE
    lines = pd.concat([pairs + additions["minutes"], removals]) + "\n"
    rest, files = "".join(lines.tolist()).encode(), 0
    while rest or not files:
        end, files = rest.rfind(b"\n", 0, _FILE_BYTES) + 1, files + 1
        place.output.write_bytes(_name(place, files), rest[:end])
        rest = rest[end:]
    users = people.loc[among(people["user_id"], additions["user_id"]), "person_id"].nunique()
    return Upload(rows=len(lines), users=users, removals=len(removals), files=files)


def _read(place: Place) -> pd.DataFrame:
    """`user_id, segment, minutes`; no rows if there is no such file."""
    files = place.written["xandr"].files if "xandr" in place.written else 0
    text = b"".join(place.output.read_bytes(_name(place, number + 1)) for number in range(files))
    cells = np.array(text.decode().replace(",", " ").replace(":", " ").split(), object).reshape(-1, 3)
    return pd.DataFrame(cells, columns=["user_id", "segment", "minutes"], dtype="str")


def removal_lines(place: Place, user_ids: pd.Series) -> list[str]:
    """Return a line that removes each of these users from each segment for which the files name them."""
    lines = _read(place)
    lines = lines[among(lines["user_id"], user_ids)]
    return (lines["user_id"] + "," + lines["segment"] + f":{_REMOVE}").tolist()


def _leftovers(place: Place) -> pd.DataFrame:
    """Who may still be in a segment: those whom the files added and, if they may be unsent, those they removed."""
    lines = _read(place)
    return lines if place.may_be_unsent else lines[lines["minutes"] != _REMOVE]


class Xandr(Format):
    def write(
        self, place: Place, people: pd.DataFrame, settings: AudienceSettings, earlier: Sequence[Place]
    ) -> tuple[Upload, dict[str, int]]:
        """An id that holds a separator would be read as someone else, so it gets no line."""
        segments = {"control": settings.xandr_control_segment, "holdout": settings.xandr_holdout_segment}
        segment, minutes = (
            segments.get(place.group, settings.xandr_segment),
            str(settings.xandr_days * 24 * 60),
        )
        usable = people["user_id"][people["user_id"].str.fullmatch(_ID)]
        lines = pd.DataFrame({"user_id": usable, "segment": segment, "minutes": minutes}, dtype="str")
        written = _write(
            place, lines, pd.concat([lines[:0], *map(_leftovers, earlier)], ignore_index=True), people
        )
        return written, {"bad_xandr_id": people["person_id"].nunique() - written.users}

    def rewrite(self, source: Place, target: Place, people: pd.DataFrame) -> Upload:
        lines = _read(source)
        staying = lines[(lines["minutes"] != _REMOVE) & among(lines["user_id"], people["user_id"])]
        return _write(target, staying, lines, people)


FORMAT = Xandr()
