"""The main text of a page, without navigation, cookie banners and other furniture."""

import re
from dataclasses import dataclass, field

from bs4 import BeautifulSoup, NavigableString, Tag

_NEVER_TEXT = re.compile(
    "head|title|script|style|noscript|template|svg|canvas|iframe|object|video|audio|select|textarea|button|nav"
    "|dialog|rt"
)
_INLINE = re.compile("a|abbr|b|bdi|cite|code|del|em|font|i|ins|mark|q|s|small|span|strong|sub|sup|time|u|wbr")
_FURNITURE_ROLES = {
    "navigation",
    "banner",
    "contentinfo",
    "dialog",
    "alertdialog",
    "menu",
    "menubar",
    "search",
}
_FURNITURE = re.compile(
    r"\b(nav|navbar|navigation|menu|megamenu|breadcrumbs?|footer|masthead|sidebar|modal|popup|drawer|offcanvas"
    r"|newsletter|subscribe|share|sharing|social|related|recommendations?|recently|upsells?|minicart|cart|login"
    r"|pagination|filters?|facets?|skip|announcement|sr only|visually hidden|screen reader"
    r"|(site|page|global|top) (header|bar))\b"
)
_CONSENT = re.compile(r"cookie|consent|gdpr|onetrust|didomi|usercentrics|\bcmp(box| container)|truste\b")
_ABOUT_COOKIES = re.compile(
    r"\b(we|site|website) uses? (\w+ )?cookies|accept (all )?cookies|cookie (policy|settings|preferences)"
    r"|(verwende[nt]|nutz(en|t)|utilis\w+ des|utiliza\w*|usa\w*|utilizz\w+( i)?|gebruik\w*) cookies?"
    r"|plik\w+ cookie|файл\w* cookie",
    re.I,
)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)


@dataclass
class _Line:
    in_main: bool
    pieces: list[str] = field(default_factory=list)
    linked: int = 0


def _sizes(soup: BeautifulSoup) -> dict[int, int]:
    """Characters of unlinked text under each element, by its `id()`."""
    sizes: dict[int, int] = {}
    for node in reversed(list(soup.descendants)):
        if isinstance(node, Tag):
            size = 0 if _NEVER_TEXT.fullmatch(node.name) or node.name == "a" else sizes.get(id(node), 0)
        else:
            size = len(str(node).strip()) if type(node) is NavigableString else 0
        sizes[id(node.parent)] = sizes.get(id(node.parent), 0) + size
    return sizes


def _is_furniture(tag: Tag, in_main: bool, share: float) -> bool:
    """`share` is the tag's part of the page's text: a class such as `has-sidebar` may wrap all of it."""
    if _NEVER_TEXT.fullmatch(tag.name) or tag.get("role") in _FURNITURE_ROLES:
        return True
    if tag.name in ("html", "body", "main", "h1"):
        return False
    if tag.name in ("footer", "aside") or (tag.name == "header" and not in_main):
        return share < 0.8 or tag.find(("h1", "main")) is None
    names = " ".join([*tag.get_attribute_list("class"), str(tag.get("id", ""))])
    names = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", names).lower()
    hidden = tag.has_attr("hidden") or _HIDDEN.search(str(tag.get("style", "")))
    if _CONSENT.search(names) and re.search(r"consent|privacy|accept|cookies? polic", tag.get_text(), re.I):
        return tag.find(("h1", "main")) is None
    return bool(hidden or _FURNITURE.search(names)) and share < 0.5 and tag.find(("h1", "main")) is None


def main_text(soup: BeautifulSoup) -> str:
    sizes = _sizes(soup)
    total = max(1, sizes.get(id(soup), 0))
    lines = [_Line(False)]
    stack: list[tuple[object, bool, bool]] = [(soup, False, False)]
    while stack:
        node, in_main, in_link = stack.pop()
        if node is None:
            lines.append(_Line(in_main))
        elif type(node) is NavigableString:
            lines[-1].pieces.append(node)
            lines[-1].linked += len(node.strip()) * in_link
        elif isinstance(node, Tag) and not _is_furniture(node, in_main, sizes.get(id(node), 0) / total):
            inside = in_main or node.name == "main" or node.get("role") == "main"
            if not _INLINE.fullmatch(node.name):
                stack.append((None, in_main, False))
                lines.append(_Line(inside))
            stack += [(child, inside, in_link or node.name == "a") for child in reversed(node.contents)]
    texts = [(" ".join("".join(line.pieces).split()), line) for line in lines]
    texts = [(text, line) for text, line in texts if text and not _ABOUT_COOKIES.search(text)]
    if sum(len(text) for text, line in texts if line.in_main) > 0.3 * sum(len(text) for text, _ in texts):
        texts = [(text, line) for text, line in texts if line.in_main]
    kept = [text for text, line in texts if line.linked < 0.8 * len(text) or len(text) > 25]
    return "\n".join(dict.fromkeys(kept))
