"""The `Offer` of files that every connector is handed, and the error handling that connectors share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.files import PART_OF_TABLE, Reason, Stamp
from conv_assets.ingest.formats.batches import Batch, Input
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder


@dataclass
class Offer:
    """One feed, the files that it names, and what the connectors have made of them so far.

    Attributes:
        folder: The input folder. File names are relative to it.
        feed: The table that is being filled, and how its columns are mapped.
        files: The feed's files that no connector has claimed yet, with their sizes and digests.
        nearby: Also the files around them, which a pattern such as `events/*.parquet` leaves out.
        inputs: What will be read. A connector appends to it.
        passed_over: Why each of the files that will not be read is left out.
        is_cached: Says whether an earlier run has read an input as it is now, so that it costs nothing.
    """

    folder: Folder
    feed: Feed
    files: dict[str, Stamp]
    nearby: dict[str, Stamp]
    inputs: list[Input] = field(default_factory=list)
    passed_over: dict[str, Reason] = field(default_factory=dict)
    is_cached: Callable[[Input], bool] = lambda source: False

    def take_files(self, suffix: str, reader: Callable[[Input], Iterator[Batch]]) -> None:
        """Claim each of the feed's files whose name ends in `suffix`, to be read by `reader`.

        The reader must be a function at the top level of a module, so that it can be sent to a worker.
        """
        for name in list(self.files):
            if name.endswith(suffix) and re.search(self.feed.names, name):
                stamp = self.files.pop(name)
                url = self.folder.url(name)
                self.inputs.append(Input(name, url, self.feed, reader, stamp.digest, stamp.size))

    def take_tables(self, marker: str) -> Iterator[tuple[str, dict[str, Stamp]]]:
        """Claim the tables that are folders, such as Delta tables, and yield the name and the files of each.

        A folder is such a table if the path of a file below it matches the regular expression `marker`.
        """
        matches = (re.fullmatch(f"(.+?)/{marker}", name) for name in self.nearby)
        for root in sorted({match[1] for match in matches if match}):
            table_files = {name: stamp for name, stamp in self.nearby.items() if name.startswith(f"{root}/")}
            claimed = table_files.keys() & self.files.keys()
            if not claimed:
                continue
            for name in claimed:
                del self.files[name]
            self.passed_over |= dict.fromkeys(table_files, PART_OF_TABLE)
            if re.search(self.feed.names, root):
                yield root, table_files


@contextmanager
def reading_with(extra: str, where: str) -> Iterator[None]:
    """Turn what goes wrong in the library of the optional `extra` into a message about the table at `where`."""
    try:
        yield
    except ImportError:
        raise InputError(
            f"{where} is a {extra.title()} table. Install conv-assets with its `{extra}` extra."
        ) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Every library has its own classes of error.
        cause = " ".join(map(masked, str(error).split()))
        raise InputError(f"{where} cannot be read as a {extra.title()} table: {cause}") from None
