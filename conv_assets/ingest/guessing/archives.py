"""Finds a list of opt-outs inside a zip archive.

All members of an archive are read into one table. A mailing tool may zip `subscribed.csv` and `unsubscribed.csv` under
one header, and then only the member's name shows that those people said no.
"""

import zipfile

from conv_assets.ingest import files
from conv_assets.ingest.guessing.roles import OPT_OUT_FILES
from conv_assets.ingest.guessing.sample import path_has_words
from conv_assets.project.store import Folder


def archived_opt_outs(folder: Folder, name: str) -> str | None:
    """Return a warning if the file is a zip archive with a member that is named for opt-outs, or else None.

    Only names that end in `.zip` or state no format are opened. A damaged file is left for its reader to report.
    """
    if files.suffix(name) and not name.lower().endswith(".zip"):
        return None
    try:
        with folder.open(name) as stream, zipfile.ZipFile(stream) as archive:
            members = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return None
    for member in members:
        if not member.endswith("/") and files.may_be_table(member) and path_has_words(member, OPT_OUT_FILES):
            return f"{name}/{member} may list people who said no, but an archive is read as one table."
    return None
