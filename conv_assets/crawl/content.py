"""Finds the main text of a page, leaving out navigation, cookie banners and other boilerplate."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from bs4 import BeautifulSoup, NavigableString, Tag

# Not `head`: where a page omits `<body>`, the parser leaves elements such as `main` in the head.
_NEVER_TEXT = re.compile(
    "title|script|style|noscript|template|svg|canvas|iframe|video|audio|select|textarea|button|label|rt"
)
_INLINE = re.compile(
    "a|abbr|b|bdi|cite|code|del|em|font|i|ins|mark|q|ruby|s|small|span|strong|su[bp]|time|u|wbr"
)
_BOILERPLATE_TAGS = {"nav", "footer", "aside", "dialog"}
_BOILERPLATE_ROLES = {
    "navigation",
    "contentinfo",
    "dialog",
    "alertdialog",
    "menu",
    "menubar",
    "search",
    "tooltip",
}
_BOILERPLATE_NAMES = re.compile(
    r"\b(nav|navbar|navigation|menu|megamenu|breadcrumbs?|footer|masthead|sidebar|modal|popup|drawer|offcanvas"
    r"|newsletter|subscribe|share|sharing|social|related|recommendations?|recently|upsells?|minicart|cart|login"
    r"|pagination|filters?|facets?|skip|announcement|sr only|visually hidden|screen reader|search|tool ?tip"
    r"|reviews?|comments?|disclaimer|(site|page|global|top) (header|bar))\b"
)
_CONSENT_NAMES = re.compile(
    r"consent|gdpr|onetrust|didomi|usercentrics|cookie ?bot|\bcmp ?(box|wrapper)|\btruste\b"
    r"|\bcc (window|banner)"
    r"|cookies? ?(banner|bar|notice|notif|law|polic|pop|warn|alert|message|dialog|wall|info)"
)
_CONSENT_WORDS = re.compile(r"consent|priva|a[ck][cz]?ept|agree|polic|datenschutz", re.I)
_ABOUT_COOKIES = re.compile(
    r"\b(we|site|website) uses? (\w+ )?cookies|accept (all )?cookies|cookie (policy|settings|preferences)"
    r"|(verwende[nt]|nutz(en|t)|utilis\w+ des|utiliza\w*|usamos|utilizz\w+( i)?|gebruik\w*) cookie"
    r"|plik\w+ cookie|файл\w* cookie",
    re.I,
)
PLACEHOLDER = re.compile(
    r"(loading|please wait|redirecting|one moment|wird geladen|lädt|laden|chargement( en cours)?|cargando|carregando"
    r"|caricamento|ładowanie|laddar|загрузка|読み込み中|加载中|로딩 ?중)(\W*|,?( \w+){1,3} ?(\.\.\.|…))",
    re.I,
)
"""A line that holds the place of text which a script is to show."""
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_LONGEST_MENU_ENTRY = 25
_LONGEST_NOTICE = 1500


@dataclass
class _Line:
    """The text of one block of the page.

    Attributes:
        in_main: Whether it is inside the `main` element.
        doubtful: Whether an enclosing element's name suggests boilerplate. On a restaurant's page, `menu` is
            none.
        fragments: Its text nodes.
        linked: How many of its characters are in links.
    """

    in_main: bool
    doubtful: bool
    fragments: list[str] = field(default_factory=list)
    linked: int = 0

    @cached_property
    def text(self) -> str:
        return " ".join("".join(self.fragments).replace("\ufeff", "").split())


class _TextDistribution:
    """How much unlinked text each element holds, and which ones hold the heading or the main part."""

    def __init__(self, soup: BeautifulSoup) -> None:
        self._sizes: Counter[int] = Counter()
        self._central: set[int] = set()
        for node in reversed(list(soup.descendants)):
            if type(node) is NavigableString:
                self._sizes[id(node.parent)] += len(node.strip())
            elif isinstance(node, Tag) and not _NEVER_TEXT.fullmatch(node.name):
                if node.name != "a":
                    self._sizes[id(node.parent)] += self._sizes[id(node)]
                if node.name in ("h1", "main") or id(node) in self._central:
                    self._central |= {id(node), id(node.parent)}
        self._total = max(1, self._sizes[id(soup)])

    def share(self, tag: Tag) -> float:
        """Return the element's share of the page's unlinked text."""
        return self._sizes[id(tag)] / self._total

    def is_central(self, tag: Tag) -> bool:
        """Tell whether the element is, or contains, the page's `h1` or `main`."""
        return id(tag) in self._central or tag.name in ("html", "head", "body")


def _names(tag: Tag) -> str:
    """Return the element's classes and id as lower-case words."""
    if "class" not in tag.attrs and "id" not in tag.attrs:
        return ""
    names = " ".join([*tag.get_attribute_list("class"), str(tag.get("id", ""))])
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", names).lower()


def _is_boilerplate(tag: Tag, names: str, layout: _TextDistribution) -> bool:
    if _NEVER_TEXT.fullmatch(tag.name):
        return True
    if tag.name in _BOILERPLATE_TAGS or tag.get("role") in _BOILERPLATE_ROLES:
        # One that was never closed holds the rest of the page.
        return not (layout.is_central(tag) and layout.share(tag) > 0.5)
    if layout.is_central(tag):
        return False
    opening = islice(tag.descendants, 50) if "cookie" in names else ()
    return bool(_CONSENT_NAMES.search(names)) or any(
        isinstance(node, str) and _CONSENT_WORDS.search(node) for node in opening
    )


def _is_doubtful(tag: Tag, names: str, in_main: bool, layout: _TextDistribution) -> bool:
    if layout.is_central(tag):
        return False
    if not in_main and (tag.name == "header" or tag.get("role") == "banner"):
        return True
    hidden = tag.has_attr("hidden") or _HIDDEN.search(str(tag.get("style", "")))
    return bool(hidden or tag.name == "form" or _BOILERPLATE_NAMES.search(names)) and layout.share(tag) < 0.6


def _lines(soup: BeautifulSoup) -> list[_Line]:
    """Split the page into blocks of text.

    It walks with an explicit stack, since pages nest deeper than Python's recursion limit. None ends a block.
    """
    layout = _TextDistribution(soup)
    lines = []
    stack: list[tuple[object, bool, bool, bool]] = [(soup, False, False, False)]
    while stack:
        node, in_main, doubtful, in_link = stack.pop()
        if node is None:
            lines.append(_Line(in_main, doubtful))
        elif type(node) is NavigableString:
            lines[-1].fragments.append(node)
            if in_link:
                lines[-1].linked += len(node.strip())
        elif isinstance(node, Tag):
            names = _names(node)
            if _is_boilerplate(node, names, layout):
                continue
            inside = in_main or node.name == "main" or node.get("role") == "main"
            suspect = doubtful or _is_doubtful(node, names, in_main, layout)
            if suspect != doubtful or not _INLINE.fullmatch(node.name):
                stack.append((None, in_main, doubtful, False))
                lines.append(_Line(inside, suspect))
            elif node.name in ("a", "span") and isinstance(node.previous_sibling, Tag):
                # Style sheets set neighbours apart, unless they are the letters of one word.
                is_letter = len(node.string or "") == 1
                lines[-1].fragments.append("" if is_letter else " ")
            stack += [(child, inside, suspect, in_link or node.name == "a") for child in node.contents[::-1]]
    return lines


def _size(lines: list[_Line]) -> int:
    return sum(len(line.text) for line in lines if not PLACEHOLDER.fullmatch(line.text))


def main_text(soup: BeautifulSoup) -> str:
    """Return the page's main text, with one line for each distinct block.

    Doubtful blocks are kept only if the page has little else. `main` alone is taken if it holds enough of the
    text.
    """
    lines = [
        line
        for line in _lines(soup)
        if line.fragments
        and (text := line.text)
        and not (len(text) < _LONGEST_NOTICE and "cookie" in text.lower() and _ABOUT_COOKIES.search(text))
        and (line.linked < 0.8 * len(text) or (len(text) > _LONGEST_MENU_ENTRY and not line.doubtful))
    ]
    sure = [line for line in lines if not line.doubtful]
    if _size(sure) >= min(400, 0.2 * _size(lines)):
        lines = sure
    main = [line for line in lines if line.in_main]
    if _size(main) > 0.3 * _size(lines):
        lines = main
    return "\n".join(dict.fromkeys(line.text for line in lines))
