"""Where the study builds what it needs, without touching what `run` has stored."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import get_args

from pydantic import ValidationError

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import Settings, describe_faults
from conv_assets.project.settings.models import Algorithm
from conv_assets.stages import build, graph, scratch_store


def with_preset(project: Project, preset: str) -> Project:
    """Return the project as if `settings.toml` named this preset. The other keys that the file sets still win."""
    file = project.data / "settings.toml"
    given = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
    given["models"] = given.get("models", {}) | {"preset": preset}
    try:
        return replace(project, settings=Settings.model_validate(given))
    except ValidationError as error:
        raise InputError(describe_faults(error)) from None


def _as_in_the_paper(settings: Settings) -> Settings:
    """Use the paper's kind of examples under any preset, and all its local algorithms unless some are named."""
    given = settings.model_dump(exclude_unset=True)
    seeds = given.get("seeds", {}) | {"examples": "first_exposure"}
    models = {"local_algorithms": get_args(Algorithm)} | given.get("models", {})
    return Settings.model_validate(given | {"seeds": seeds, "models": models})


@contextmanager
def workspace(project: Project, as_of: date | None = None) -> Iterator[Project]:
    """Yield the project with seed sets and a click model from today's input, in a store that lasts for the block."""
    with scratch_store(replace(project, settings=_as_in_the_paper(project.settings)), "study") as work:
        build(work, [graph.seed_set.name, graph.campaign_vectors.name, graph.click_model.name], as_of)
        yield work
