"""Assembles a page that was sent in fragments, as a browser would, without running its scripts.

A server that streams sends a placeholder such as "Loading..." first. The real markup follows at the end of the
document, hidden, with a script that moves it into the placeholder's spot.
"""

import re

from bs4 import BeautifulSoup, Comment, PageElement, Tag

_REACT_PIECE = re.compile(r"(.*)S:([0-9a-f]+)")
_REACT_MOVE = re.compile(r"""\$R[CRS]\(["']([^"']+)["'],\s*["']([^"']+)["']""")


def _stand_ins(spot: Tag) -> list[PageElement]:
    """Return the placeholder nodes at a spot: all up to the comment that closes it, in React or in Solid."""
    shown: list[PageElement] = []
    depth = 0
    for node in spot.next_siblings:
        if isinstance(node, Comment):
            if node == spot["id"] or (node == "/$" and not depth):
                return shown
            if node.startswith("$"):
                depth += 1
            elif node == "/$":
                depth -= 1
        shown.append(node)
    return []


def assemble(soup: BeautifulSoup) -> None:
    """Move the fragments that React and Solid stream to their spots, and open declarative shadow roots."""
    tags = soup.find_all(True)
    templates = [tag for tag in tags if tag.name == "template"]
    spots = {str(tag["id"]): tag for tag in templates if tag.has_attr("id")}
    moves: dict[str, str] = {}
    for script in soup.find_all("script"):
        for one, other in _REACT_MOVE.findall(script.string or ""):
            moves |= {one: other, other: one}

    for fragment in (tag for tag in tags if "id" in tag.attrs):
        name = str(fragment["id"])
        if react := _REACT_PIECE.fullmatch(name):
            names = [moves.get(name, ""), *(f"{react[1]}{kind}:{react[2]}" for kind in "BP")]
            fragment.attrs.pop("hidden", None)
        elif fragment.name == "template":
            names = [f"pl-{name}"]
        else:
            continue
        spot = next((spots.pop(spot_id) for spot_id in names if spot_id in spots), None)
        if spot is None or spot.parent is None or any(outer is fragment for outer in spot.parents):
            continue
        # React's `P:` marks a gap in finished markup, so what follows it is real.
        if not re.search(r"P:\w+$", str(spot["id"])):
            for node in _stand_ins(spot):
                node.extract()
        fragment.name = "div"
        fragment.attrs = {}
        spot.replace_with(fragment.extract())

    for tag in templates:
        if tag.has_attr("shadowrootmode") or tag.has_attr("shadowroot"):
            tag.name = "div"
