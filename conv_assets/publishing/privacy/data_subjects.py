"""Works out whom a request for access or erasure is about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory

import pandas as pd

from conv_assets.people.links import Links, build_links
from conv_assets.people.matching import ids_named
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Folder, Overlay


@contextmanager
def with_scratch_store(project: Project) -> Iterator[Project]:
    """Give the project with a store that reads the real one, and builds in a temporary folder."""
    with TemporaryDirectory(prefix="conv-assets-") as scratch:
        yield replace(project, store=Overlay(Folder.at(scratch), project.store), engine=project.engine.local)


def ids_of_people(project: Project, names: Sequence[str]) -> dict[str, pd.Series]:
    """Return, for each id, email, phone or device id, all the ids of the person whom it names.

    Only trusted links count, so another customer on the same device is never included.
    The project's store takes working files.
    """
    stored_links = build_links(project)
    links = Links.read(stored_links)
    # A bare number is taken for an id, lest it name somebody else by their phone.
    holders = ids_named(
        project, stored_links, pd.Series([name for name in names if not name.isdigit()], dtype="str")
    )

    ids_by_name = {}
    for name in names:
        holding = holders.loc[(holders["name"] == name) & (holders["user_id"] != name), "user_id"]
        person = links.with_same("person", holding[:1])["user_id"]
        if not is_in(holding, person).all():
            raise InputError(
                f"Nothing was done: several people hold {name!r}. Name each by their user id instead."
            )
        user_ids = links.with_same("person", pd.concat([pd.Series([name], dtype="str"), person]))["user_id"]
        ids_by_name[name] = user_ids.reset_index(drop=True)
    return ids_by_name
