"""What reading one address gives."""

from dataclasses import dataclass

OK = "ok"


class Unusable(Exception):
    """An address gave no page. The one argument is its status in `landing_pages`."""

    @property
    def status(self) -> str:
        return self.args[0]


@dataclass(frozen=True)
class Page:
    """`moved_to` is set for a redirect or refresh. `etag` and `modified` are HTTP validators."""

    status: str
    url: str = ""
    title: str = ""
    text: str = ""
    moved_to: str = ""
    etag: str = ""
    modified: str = ""
