"""The connector for ordinary files. It runs last, and claims all files that are left."""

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
    """Make an input of each offered file, or record why it is skipped: no data, unused, unfinished or superseded."""
    feed = offer.feed
    names = []
    for name in offer.files:
        if reason := files.why_not_data(name):
            offer.passed_over[name] = reason
        elif re.search(feed.names, name):
            names.append(name)
        elif feed.unused and re.search(feed.unused, name):
            offer.passed_over[name] = Reason(f"not needed from the {feed.preset} feed")
    offer.passed_over |= replaced_versions(offer, names)
    for name in names:
        if name in offer.passed_over:
            continue
        stamp = offer.files[name]
        offer.inputs.append(
            file_input(offer.folder, name, _with_folders(feed, name), stamp.digest, stamp.size)
        )
    offer.files.clear()


def _with_folders(feed: Feed, name: str) -> Feed:
    """Return the feed with the constants that a file's Hive-style folders give it, such as `campaign_id=7`."""
    folders = [folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder]
    cells = {
        plain_name(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in folders
    }
    cells = {key: value for key, value in cells.items() if key in feed.schema.names}
    return feed.model_copy(update={"constants": cells | feed.constants}) if cells else feed


def replaced_versions(offer: Offer, names: list[str]) -> dict[str, Reason]:
    """Return the files to skip where a vendor delivers a period more than once: all but its last whole version."""
    if not offer.feed.versions:
        return {}
    versions = {}
    for name in names:
        if match := re.search(offer.feed.versions, name):
            owner = re.sub(_NOT_THE_OWNER, "", match.groupdict().get("owner", ""))
            versions[name] = ((owner, match["slot"]), match["version"] or "")
    broken = _broken(offer, {name: (slot, version) for name, ((_, slot), version) in versions.items()})
    latest = dict(sorted(pair for name, pair in versions.items() if name not in broken))
    return {
        name: _UNFINISHED if version > latest.get(slot, "") else files.SUPERSEDED
        for name, (slot, version) in versions.items()
        if name in broken or version < latest[slot]
    }


def _broken(offer: Offer, versions: dict[str, tuple[str, str]]) -> set[str]:
    """Return the files of the hours that have manifests, anywhere in the input, unless one declares them whole.

    `versions` has the slot and the version of each file.
    """
    if not offer.feed.manifests:
        return set()
    whole: dict[str, set[str]] = {}
    for name in files.walk(offer.folder):
        if manifest := re.search(offer.feed.manifests, name):
            of_hour = whole.setdefault(manifest["hour"], set())
            if not manifest["state"]:
                of_hour.add(manifest["version"])
    return {
        name
        for name, (slot, version) in versions.items()
        if version not in whole.get(re.sub(r"\D", "", slot)[-10:], {version})
    }
