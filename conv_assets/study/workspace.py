"""Where the study builds what it needs, without touching what `run` has stored."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

from pydantic import ValidationError

from conv_assets import response
from conv_assets.errors import InputError
from conv_assets.project import Project
from conv_assets.settings import Settings, describe_faults
from conv_assets.stages import prepare
from conv_assets.store import Artifact, Store


@dataclass(frozen=True)
class _Overlay(Store):
    """Reuses the artifacts of `base` that are up to date, and builds the others under its own root."""

    base: Store

    def find(self, name: str) -> Artifact | None:
        return super().find(name) or self.base.find(name)


def with_preset(project: Project, preset: str) -> Project:
    """As if `settings.toml` named this preset. The other keys that it sets still win."""
    file = project.data / "settings.toml"
    given = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
    given["models"] = given.get("models", {}) | {"preset": preset}
    try:
        return replace(project, settings=Settings.model_validate(given))
    except ValidationError as error:
        raise InputError(describe_faults(error)) from None


@contextmanager
def workspace(project: Project, as_of: date | None = None) -> Iterator[Project]:
    """The project with seed sets and a click model from today's input, stored until the block ends."""
    scratch = project.store.root / "study"
    scratch.remove()
    project = replace(project, store=_Overlay(scratch, project.store))
    try:
        prepare(project, as_of)
        response.build_labelled_impressions(project)
        response.build_click_model(project)
        yield project
    finally:
        scratch.remove()
