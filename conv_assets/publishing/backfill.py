"""A backfill's view of the store: its own campaigns as they are stored, and the others as they are in service."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from conv_assets.project import Project
from conv_assets.project.store import Artifact, Store
from conv_assets.publishing.contents import BASIS, PER_CAMPAIGN, SHARED, Blocked, abridged
from conv_assets.publishing.history import History, Run


@dataclass(frozen=True)
class _BackfillStore(Store):
    """Reads `base`, except that the kept artifacts of campaigns outside `keys` come from `run`."""

    base: Store
    run: Run
    keys: frozenset[str]

    def find(self, name: str) -> Artifact | None:
        stage, _, key = name.partition("/")
        is_other = stage in PER_CAMPAIGN and key and key not in self.keys
        return self.run.artifacts.get(name) if is_other else self.base.find(name)


def backfilling(project: Project, keys: Iterable[str]) -> Project:
    """Return the project as a backfill of these campaigns sees it: all others are as they are in service.

    Whatever has been built for those since, and not published, thus neither goes out with it nor holds it up.
    """
    if (run := History.read(project).in_service) is None:
        return project
    return replace(project, store=_BackfillStore(project.store.root, project.store, run, frozenset(keys)))


def require_basis_in_service(store: Store, served: Mapping[str, str]) -> None:
    """Refuse a backfill if what it is fitted against differs from the ids in service."""
    if changed := [name for name in BASIS if name in SHARED and served.get(name) != store.get(name).id]:
        raise Blocked(
            f"The backfill stands on results ({abridged(changed)}) of a run that is not in service: one that was "
            "blocked, rolled back or not finished. Do `conv-assets run` for all campaigns."
        )
