"""Ordinary files: which of a feed's are read, and which are unfinished or superseded."""

import re
from urllib.parse import unquote

from conv_assets.ingest import files
from conv_assets.ingest.columns import plain_name
from conv_assets.ingest.connectors.offer import Offer
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.files import Reason
from conv_assets.ingest.formats.readers import file_input

_UNFINISHED = Reason("its manifest says that the delivery failed or is not done", may_lose_rows=True)
_NOT_THE_OWNER = r"(?i)intraday|daily|streaming|(?<!\d)20\d\d([-/_]?\d\d){0,2}(?!\d)|[\W_]"


def take(offer: Offer) -> None:
    feed, names = offer.feed, []
    for name in offer.files:
        if reason := files.why_not_data(name):
            offer.passed_over[name] = reason
        elif re.search(feed.names, name):
            names.append(name)
        elif feed.unused and re.search(feed.unused, name):
            offer.passed_over[name] = Reason(f"not needed from the {feed.preset} feed")
    offer.passed_over |= _replaced(offer, names)
    for name in (name for name in names if name not in offer.passed_over):
        stamp = offer.files[name]
        offer.inputs.append(
            file_input(offer.folder, name, _with_folders(feed, name), stamp.digest, stamp.size)
        )
    offer.files.clear()


def _with_folders(feed: Feed, name: str) -> Feed:
    """A folder such as `campaign_id=7` gives its files that column."""
    folders = [folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder]
    cells = {
        plain_name(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in folders
    }
    cells = {key: value for key, value in cells.items() if key in feed.schema.names}
    return feed.model_copy(update={"constants": cells | feed.constants}) if cells else feed


def _replaced(offer: Offer, names: list[str]) -> dict[str, Reason]:
    """Where a vendor delivers a period more than once, only its last whole version is read."""
    versions = {
        name: (
            (re.sub(_NOT_THE_OWNER, "", found.groupdict().get("owner", "")), found["slot"]),
            found["version"] or "",
        )
        for name in names
        if offer.feed.versions and (found := re.search(offer.feed.versions, name))
    }
    broken = _broken(offer, {name: (slot, version) for name, ((_, slot), version) in versions.items()})
    latest = dict(sorted(pair for name, pair in versions.items() if name not in broken))
    return {
        name: _UNFINISHED if version > latest.get(slot, "") else files.SUPERSEDED
        for name, (slot, version) in versions.items()
        if name in broken or version < latest[slot]
    }


def _broken(offer: Offer, versions: dict[str, tuple[str, str]]) -> set[str]:
    """The files of an hour that has manifests, anywhere in the input, unless one says that they are whole."""
    if not offer.feed.manifests:
        return set()
    found = filter(None, (re.search(offer.feed.manifests, name) for name in files.walk(offer.folder, bool)))
    whole: dict[str, set[str]] = {}
    for manifest in found:
        whole.setdefault(manifest["hour"], set()).update([] if manifest["state"] else [manifest["version"]])
    return {
        name
        for name, (slot, version) in versions.items()
        if version not in whole.get(re.sub(r"\D", "", slot)[-10:], {version})
    }
