"""A stage: one step of the graph, declared once. The stages themselves are in `conv_assets.stages`.

    @stage(group="seeds", settings=["seeds.window_days"], facts=DelayFacts)
    def conversion_delays(scope: StageScope, ad_events: Log, campaign_roster: Roster) -> Artifact:
        '''One row per campaign: ... The first paragraph is the asset's description.'''
        return scope.build(partial(write_conversion_delays, scope, ad_events, campaign_roster))

The function's name is the asset's. Its parameters are of four kinds:

- `scope` comes first. It has the declared settings, the engine, and `build`, which makes the cache key. It raises
  `Undeclared` for any setting or artifact that the stage does not declare.
- `selected: list[Campaign]` makes it a stage with one artifact for each campaign. These are the campaigns to build.
- A parameter with a default is an option of the run, such as `as_of`, which the runner fills in by name. The
  stage must put it into its cache key.
- Every other parameter is an input, and is named for the asset that it reads. The inputs are the asset's lineage, and
  their ids are part of its cache key, whether or not the function's body mentions them.

An input's annotation says what the function is handed:

    Table, Log, PerCampaign            A reference that reads on demand. See `project.inputs`.
    Artifact                           The stored artifact.
    Roster, Profiles, People, ...      `TYPE.open(scope)`, for any class that has such a static method.
    TYPE | None                        The same, or None if the asset has not been built.
    Annotated[dict[str, TYPE], Assets(names)]    Several assets by name, such as those of the registered models.

Pass the inputs on to the package's functions as ordinary arguments. A helper that is given the scope can also open a
declared input from it. Callers leave the inputs out: `conversion_delays(project)`, `seed_set(project, campaigns)`.

A stage's code version covers its file and all that the file imports. So a stage's file imports just what it calls.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import Undeclared
from conv_assets.project.basics.memory import release_memory
from conv_assets.project.basics.progress import tracked
from conv_assets.project.inputs import asset_names, load
from conv_assets.project.scope import Scope
from conv_assets.project.store import Artifact, Facts, Folder, Store
from conv_assets.project.store.artifacts import Writer
from conv_assets.project.store.facts import RowFacts

R = TypeVar("R")
SELECTED = "selected"


class Partition(Protocol):
    """A campaign, as far as its artifacts' names and keys go."""

    @property
    def key(self) -> str: ...

    @property
    def columns(self) -> Mapping[str, Any]: ...


C = TypeVar("C", bound=Partition)


@dataclass(frozen=True)
class Declaration:
    """All that is said of a stage but its function. See `stage` for the fields."""

    name: str
    group: str
    description: str
    code_version: str
    inputs: Sequence[str]
    settings: Sequence[str]
    facts: type[Facts]
    per_campaign: bool
    reads_files: bool
    keyed_by_content: bool
    working: Sequence[str]
    slices: str | None
    table: str | None
    in_backfill: bool
    in_refresh: bool
    kept: bool
    published: bool

    def artifact_name(self, campaign: Partition | None = None) -> str:
        """Return the name in the store of the stage's artifact, or of one campaign's."""
        return f"{self.name}/{campaign.key}" if campaign else self.name

    def owns(self, artifact: str) -> bool:
        """Return whether the stage may write the artifact of this name."""
        return _owner(artifact) in (self.name, self.slices, *self.working)


def _owner(artifact: str) -> str:
    """Return the stage `NAME` for the artifacts `NAME/KEY`, `NAME_files/...` and `NAME_weeks/...`."""
    return artifact.partition("/")[0].removesuffix("_files").removesuffix("_weeks")


@dataclass(frozen=True)
class _DeclaredStore(Store):
    """The store as one stage sees it: its inputs to read, and its own artifacts to read and write."""

    base: Store
    stage: Declaration
    shared: Mapping[str, Artifact] = field(compare=False)
    """Those of its inputs that serve all campaigns, as they were when the stage began."""

    @property
    def ledger_root(self) -> Folder:
        return self.base.ledger_root

    def find(self, name: str) -> Artifact | None:
        declared = self.stage.owns(name) or _owner(name) in self.stage.inputs
        if not (declared or any(name in source.slices for source in self.shared.values())):
            raise Undeclared(f"{self.stage.name} reads {name}, which is not among its declared inputs.")
        return self.shared.get(name) or self.base.find(name)

    def get(self, name: str) -> Artifact:
        return self.find(name) or self.base.get(name)

    def build(
        self,
        name: str,
        write: Writer,
        *,
        inputs: Iterable[Artifact] = (),
        params: object = None,
        code: str | None = None,
    ) -> Artifact:
        """Build a working artifact as any store does, and the stage's asset only under its declared key."""
        if name.partition("/")[0] == self.stage.name:
            if not self.stage.keyed_by_content and code != self.stage.code_version:
                raise Undeclared(f"{self.stage.name} bypasses its declared cache key. Use `scope.build`.")
            code = self.stage.code_version
        return super().build(name, write, inputs=inputs, params=params, code=code)

    def _require_writable(self, name: str) -> None:
        if not self.stage.owns(name):
            raise Undeclared(f"{self.stage.name} builds {name}, which is not its own.")


@dataclass(frozen=True)
class StageScope(Scope):
    """What a stage is given. Its `build` makes the cache key from the declaration."""

    stage: Declaration

    @staticmethod
    def within(scope: Scope, stage: Declaration) -> "StageScope":
        """Return the part of `scope` that the stage declares. A stage may not run another."""
        if isinstance(scope, StageScope):
            raise Undeclared(f"{scope.stage.name} runs the stage {stage.name}. It may only read its result.")
        shared = {name: artifact for name in stage.inputs if (artifact := scope.store.find(name))}
        return StageScope(
            settings=scope.settings.narrowed([*stage.settings, "compute"]),
            store=_DeclaredStore(scope.store.root, scope.store, stage, shared),
            engine=scope.engine,
            files=scope.files if stage.reads_files else None,
            example=scope.example,
            stage=stage,
        )

    def _recipe(
        self, campaign: Partition | None, over: Iterable[Partition], params: object
    ) -> dict[str, Any]:
        """Return the arguments of `Store.build` that make up the cache key."""
        stage = self.stage
        recipe = {"name": stage.artifact_name(campaign), "code": stage.code_version}
        if stage.keyed_by_content:
            return {**recipe, "inputs": [], "params": params}
        keys = [campaign.key] if campaign else [partition.key for partition in over]
        inputs: list[Artifact | None] = []
        for name in stage.inputs:
            shared = self.store.find(name)
            inputs += [shared] if shared else [self.store.find(f"{name}/{key}") for key in keys]
        return {
            **recipe,
            "inputs": [artifact for artifact in inputs if artifact],
            "params": [self.settings.narrowed(stage.settings), campaign and campaign.columns, params],
        }

    def stored(
        self, campaign: Partition | None = None, *, over: Iterable[Partition] = (), params: object = None
    ) -> Artifact | None:
        """Return the artifact that `build` would reuse, if there is one."""
        return self.store.matching(**self._recipe(campaign, over, params))

    def build_stale(
        self,
        campaigns: Sequence[C],
        build: Callable[[list[C]], Iterable[Artifact]],
        what: str,
        params: object = None,
    ) -> list[Artifact]:
        """Return every campaign's artifact, for a stage that works on several campaigns at once.

        `build` is given those that have none `stored`, if there are any, and yields each artifact as it builds it.
        """
        if stale := [campaign for campaign in campaigns if not self.stored(campaign, params=params)]:
            list(tracked(build(stale), len(stale), what))
        return [self.store.get(self.stage.artifact_name(campaign)) for campaign in campaigns]

    def build_each(self, campaigns: Sequence[C], build: Callable[[C], Artifact], what: str) -> list[Artifact]:
        """Return every campaign's artifact, for a stage that works on one at a time. `build` runs on the engine."""
        return self.build_stale(campaigns, partial(self.engine.map_in_processes, build), what)

    def build(
        self,
        write: Writer,
        campaign: Partition | None = None,
        *,
        over: Iterable[Partition] = (),
        params: object = None,
    ) -> Artifact:
        """Return the stage's artifact, or one campaign's. `write` is called only if the cache key has changed.

        The key covers the stage's code, inputs and settings, the campaign's row, and `params`: whatever else `write`
        uses. A stage for all campaigns names in `over` those whose artifacts it reads.
        """
        return self.store.build(write=write, **self._recipe(campaign, over, params))


def _parameters(function: Callable[..., object]) -> tuple[dict[str, Any], list[str]]:
    """Return the annotations of a stage's inputs by parameter, and the names of the parameters that callers give."""
    inputs, given = {}, []
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        if parameter.name == SELECTED or parameter.default is not parameter.empty:
            given.append(parameter.name)
        else:
            inputs[parameter.name] = parameter.annotation
    return inputs, given


@dataclass(frozen=True)
class Stage(Declaration, Generic[R]):
    """A declared stage. Calling it with a project loads its inputs from that project's store and runs its function."""

    function: Callable[..., R]

    @property
    def options(self) -> list[str]:
        """The names of the options of a run that the function takes."""
        return [name for name in _parameters(self.function)[1] if name != SELECTED]

    def __call__(self, project: Scope, /, *args: Any, **options: Any) -> R:
        declaration = Declaration(**{field.name: getattr(self, field.name) for field in fields(Declaration)})
        release_memory()
        scope = StageScope.within(project, declaration)
        annotations, given = _parameters(self.function)
        inputs = {name: load(scope, name, annotation) for name, annotation in annotations.items()}
        return self.function(scope, **inputs, **dict(zip(given[: len(args)], args, strict=True)), **options)


def stage(
    *,
    group: str,
    name: str | None = None,
    settings: Sequence[str] = (),
    facts: type[Facts] = RowFacts,
    reads_files: bool = False,
    keyed_by_content: bool = False,
    working: Sequence[str] = (),
    slices: str | None = None,
    table: str | None = None,
    in_backfill: bool = True,
    in_refresh: bool = True,
    kept: bool = False,
    published: bool = False,
    description: str | None = None,
) -> Callable[[Callable[..., R]], Stage[R]]:
    """Declare a stage. It joins the graph by one line in `stages/graph.py`.

    Args:
        name: In place of the function's name. The artifact is `NAME`, or `NAME/KEY` for each campaign.
        group: The asset's group in the UI.
        settings: The tables (`"seeds"`) and keys (`"models.serve"`) of `settings.toml` that it reads.
        facts: The record that its artifacts keep, and that the UI shows.
        reads_files: It may read the input folder. What it finds there must go into its cache key.
        keyed_by_content: It reads its sources on every call, and its cache key is its code version and what it found.
            A change of an input or a setting that leaves its rows alone then rebuilds nothing downstream.
        working: The names of further artifacts that it keeps for itself, such as a cache.
        slices: Its rows are in artifacts of its own, `SLICES/KEY`, which its facts list and which are kept with it.
        table: The file with its table, if that is not `rows.parquet`. See `project.asset_tables`.
        in_backfill: False if a backfill leaves it as the last full run built it.
        in_refresh: False if it is a part of training, which a refresh leaves alone. That goes without saying for a
            stage that reads training examples: see `stages.frozen`.
        kept: A published run keeps it, to score, explain, compare or report with.
        published: It has files for the output folder. That implies `kept`.
        description: In place of the first paragraph of the function's docstring.
    """

    def declare(function: Callable[..., R]) -> Stage[R]:
        summary = description or " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        annotations, given = _parameters(function)
        return Stage(
            name=name or function.__name__,
            group=group,
            description=summary,
            code_version=code_version(function.__module__),
            inputs=tuple(asset for item in annotations.items() for asset in asset_names(*item)),
            settings=tuple(settings),
            facts=facts,
            per_campaign=SELECTED in given,
            reads_files=reads_files,
            keyed_by_content=keyed_by_content,
            working=tuple(working),
            slices=slices,
            table=table,
            in_backfill=in_backfill,
            in_refresh=in_refresh,
            kept=kept or published,
            published=published,
            function=function,
        )

    return declare
