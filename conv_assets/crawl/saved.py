"""Finds and reads landing pages that the user has saved inside `input/`."""

import gzip
import posixpath
import re
import unicodedata
import zlib
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from conv_assets.crawl.extract import read_html
from conv_assets.crawl.page import Page, Unusable
from conv_assets.crawl.urls import has_macro, has_scheme
from conv_assets.project.store import Folder

_PAGE_NAME = re.compile(r"\.[xs]?html?(\.gz)?$", re.I)
_HOST = re.compile(r"([^\s.]+(\.[^\s.]+)+\.?|localhost|\[[\d:a-f.]+\])(:\d+)?", re.I)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class SavedPages:
    """Matches landing URLs to the files of the input folder, ignoring case and Unicode normalisation."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.folder.files():
            names.setdefault(_folded(name), []).append(name)
        return names

    def find(self, typed: str) -> str | None:
        """Return the file that a landing URL names, or None if it is a web address. Raises `Unusable` if neither."""
        path = re.sub(r"(?i)^file:/*(?=/)", "", typed.replace("\\", "/")).removeprefix(
            f"{self.folder.url()}/"
        )
        if has_scheme(path) or path.startswith("//"):
            return None
        bare = re.split(r"[?#]", path)[0]
        if re.match(r"/|~/|[a-z]:/|\.\.(/|$)", posixpath.normpath(unquote(bare)), re.I):
            raise Unusable("outside_input")
        for name in map(posixpath.normpath, (path, bare, unquote(bare), bare.removeprefix("input/"))):
            if matches := self._names.get(_folded(name)):
                return name if name in matches else matches[0]
            if name == posixpath.normpath(bare) and _PAGE_NAME.search(name) and self.folder.exists(name):
                return name  # Listing does not enter linked folders.
        first = bare.partition("/")[0]
        if _HOST.fullmatch(first) and not _PAGE_NAME.search(first):
            return None
        if has_macro(bare):
            raise Unusable("unfilled_macro")
        raise Unusable("missing_file" if "/" in bare or "." in bare else "invalid_url")


def read_saved(folder: Folder, limit: int, name: str) -> Page:
    """Read a saved page of at most `limit` bytes.

    Only files that are named as pages are read, because the folder also holds users' personal data.
    """
    if folder.is_local and not Path(folder.url(name)).resolve().is_relative_to(Path(folder.url()).resolve()):
        return Page("outside_input")
    if not _PAGE_NAME.search(name):
        return Page("not_html")
    try:
        with folder.open(name) as file:
            body = (gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        return Page("unreadable_file")
    return Page("too_large") if len(body) > limit else read_html(body)
