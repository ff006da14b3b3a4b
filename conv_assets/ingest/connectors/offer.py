"""What a connector is handed, and what connectors share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.files import PART_OF_TABLE, Reason, Stamp
from conv_assets.ingest.formats.batches import Input
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder


@dataclass
class Offer:
    """One feed, the files that it names, and what the connectors have made of them so far."""

    folder: Folder
    feed: Feed
    files: dict[str, Stamp]
    nearby: dict[str, Stamp]
    """Also the files around them, which a pattern such as `events/*.parquet` leaves out."""
    inputs: list[Input] = field(default_factory=list)
    passed_over: dict[str, Reason] = field(default_factory=dict)

    def take_tables(self, marker: str) -> Iterator[tuple[str, dict[str, Stamp]]]:
        """Each folder that has a file matching `marker` below it and that the feed names, with all its files."""
        roots = {found[1] for name in self.nearby if (found := re.fullmatch(f"(.+?)/{marker}", name))}
        for root in sorted(roots):
            own = {name: stamp for name, stamp in self.nearby.items() if name.startswith(f"{root}/")}
            if [self.files.pop(name) for name in own if name in self.files]:
                self.passed_over |= dict.fromkeys(own, PART_OF_TABLE)
                if re.search(self.feed.names, root):
                    yield root, own


@contextmanager
def reading_with(extra: str, where: str) -> Iterator[None]:
    """Turn what goes wrong in an optional library into a message."""
    try:
        yield
    except ImportError:
        raise InputError(
            f"{where} is a {extra.title()} table. Install conv-assets with its `{extra}` extra."
        ) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        cause = " ".join(map(masked, str(error).split()))
        raise InputError(f"{where} cannot be read as a {extra.title()} table: {cause}") from None
