"""Where the study builds what it needs, without touching what `run` has stored."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

from pydantic import ValidationError

from conv_assets import response, tables
from conv_assets.crawl import build_landing_pages
from conv_assets.errors import InputError
from conv_assets.features.campaigns import build_campaign_vectors
from conv_assets.features.profiles import build_user_profiles
from conv_assets.ingest import ingest_table
from conv_assets.project import Project
from conv_assets.roster import build_roster, read_roster
from conv_assets.seeds.delays import build_conversion_delays
from conv_assets.seeds.seed_set import build_seed_sets
from conv_assets.settings import Settings, describe_faults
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
        for name in tables.SCHEMAS:
            ingest_table(project, name)
        build_roster(project, as_of)
        for build in (
            build_landing_pages,
            build_campaign_vectors,
            build_user_profiles,
            build_conversion_delays,
            response.build_labelled_impressions,
            response.build_click_model,
        ):
            build(project)
        build_seed_sets(project, read_roster(project).active)
        yield project
    finally:
        scratch.remove()
