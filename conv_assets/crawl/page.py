"""The result of reading one address: a `Page`, or the exception `Unusable`."""

from dataclasses import dataclass

OK = "ok"


class Unusable(Exception):
    """An address gave no page. The one argument is its status in `landing_pages`."""

    @property
    def status(self) -> str:
        """The status to record, such as "timeout"."""
        return self.args[0]


@dataclass(frozen=True)
class Page:
    """What one address gave.

    Attributes:
        status: `OK`, or why the page cannot be used.
        url: The address that was read, or the name of the saved file.
        title: The page's title.
        text: Its main text, with a line for each block.
        moved_to: The target of a redirect or a refresh, which may be relative.
        etag: The ETag header, with which the page can be revalidated.
        modified: The Last-Modified header, for the same purpose.
    """

    status: str
    url: str = ""
    title: str = ""
    text: str = ""
    moved_to: str = ""
    etag: str = ""
    modified: str = ""
