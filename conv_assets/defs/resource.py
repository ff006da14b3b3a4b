"""The data folder as a Dagster resource, and the state that it keeps for the steps of a run."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg
from pydantic import Field, PrivateAttr

from conv_assets.defs.event_log import kept_open
from conv_assets.defs.instance import as_lock_holder, delete_old_runs
from conv_assets.defs.names import Names
from conv_assets.defs.plan import run_options
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.publishing import open_despite_settings
from conv_assets.stages.runner import Runner, take_turn


@dataclass
class RunState:
    """What a run's steps share, as far as they share a process."""

    project: Project
    """Opened once, so that all of them have the same settings."""
    settings_fault: InputError | None
    """If there is one, `project` has only the settings that could be salvaged."""
    first_step: dg.OpExecutionContext
    names: Names
    held: ExitStack = field(default_factory=ExitStack)
    """The locks and connections that are released when the last of the steps has ended."""
    has_turn: bool = False

    @cached_property
    def runner(self) -> Runner:
        """The runner that builds this run's stages."""
        return Runner(self.project, run_options(self.first_step, self.names, self.project))

    def take_turn(self) -> None:
        """Hold the store's run lock from now on. If that means waiting, opt-outs leave the audiences first."""
        if self.has_turn:
            return
        self.held.enter_context(take_turn(self.project, for_service=True))
        self.held.enter_context(as_lock_holder(self.first_step.instance, self.first_step.run, self.project))
        self.has_turn = True


class ConvAssetsResource(dg.ConfigurableResource):
    """A conv-assets data folder: its `settings.toml`, input, store and output."""

    data: str | None = Field(default=None, description="The folder. Default: $CONV_ASSETS_DATA, else ./data.")
    owns_instance: bool = Field(
        default=False,
        description="Whether the Dagster instance serves conv-assets alone. If so, only the last "
        "publishing.keep_dagster_runs runs of each job are kept.",
    )
    _state: RunState | None = PrivateAttr(default=None)

    def open(self) -> Project:
        """Return the folder as it is now, for a tick or for your own assets. It takes no lock."""
        return Project.open(self._folder)

    def open_despite_settings(self) -> tuple[Project, InputError | None]:
        """Return the folder with the settings that can be read, and the fault in the others, if any."""
        return open_despite_settings(self._folder)

    @property
    def _folder(self) -> str | None:
        return self.data.get_value() if isinstance(self.data, dg.EnvVar) else self.data

    def state(self, context: dg.OpExecutionContext, names: Names) -> RunState:
        """Return the run's state. Nothing is opened or locked before, so a host's steps never wait for our runs."""
        if self._state is None:
            self._state = RunState(*self.open_despite_settings(), context, names)
            self._state.held.enter_context(kept_open(context.instance, context.run_id))
            if self.owns_instance:
                delete_old_runs(context.instance, context.run, self._state.project)
        return self._state

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        """Release the run's locks and connections."""
        if self._state is not None:
            self._state.held.close()
