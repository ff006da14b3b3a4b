"""A backfill's view of the store: its own campaigns as they are stored, and the others as they are in service."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from conv_assets.features.profiles import NAME as PROFILES
from conv_assets.features.profiles import ProfileFacts
from conv_assets.project import Project
from conv_assets.project.store import Artifact, Store
from conv_assets.publishing.contents import BASIS, PER_CAMPAIGN, SHARED, Blocked, abridged
from conv_assets.publishing.history import History, Run
from conv_assets.stages.frozen import REFRESHED


@dataclass(frozen=True)
class _BackfillStore(Store):
    """Reads `base`, but the kept artifacts of campaigns outside `keys` and the `shared` ones come from `run`."""

    base: Store
    run: Run
    keys: frozenset[str]
    shared: frozenset[str]

    def find(self, name: str) -> Artifact | None:
        stage, _, key = name.partition("/")
        is_other = stage in PER_CAMPAIGN and key and key not in self.keys
        return self.run.artifacts.get(name) if is_other or name in self.shared else self.base.find(name)


def backfilling(project: Project, keys: Iterable[str]) -> Project:
    """Return the project as a backfill of these campaigns sees it: all others are as they are in service.

    Whatever has been built for those since, and not published, thus neither goes out with it nor holds it up. Nor do
    the profiles of a refresh that was blocked or rolled back.
    """
    if (run := History.read(project).in_service) is None:
        return project
    shared: set[str] = set()
    stored, served = project.store.find(PROFILES), run.artifacts.get(PROFILES)
    if stored and served and stored.id != served.id and ProfileFacts.of(stored).trained_on:
        shared = {*served.slices, *REFRESHED.intersection(BASIS, SHARED)}
    store = _BackfillStore(project.store.root, project.store, run, frozenset(keys), frozenset(shared))
    return replace(project, store=store)


def require_basis_in_service(store: Store, served: Run | None) -> Run:
    """Return the run in service, or refuse a backfill if what it is fitted against differs from that run's."""
    ids = served.ids if served else {}
    changed = [name for name in BASIS if name in SHARED and ids.get(name) != store.get(name).id]
    if changed or served is None:
        raise Blocked(
            f"The backfill stands on results ({abridged(changed)}) of a run that is not in service: one that was "
            "blocked, rolled back or not finished. Do `conv-assets run` for all campaigns."
        )
    return served
