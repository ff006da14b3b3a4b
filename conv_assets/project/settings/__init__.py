"""Reads and validates `settings.toml`. The file is optional, since every key has a default."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator, model_validator

from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.settings.crawl import CrawlSettings
from conv_assets.project.settings.features import FeatureSettings
from conv_assets.project.settings.ingest import IngestSettings
from conv_assets.project.settings.models import PRESETS, ModelSettings
from conv_assets.project.settings.operations import ComputeSettings, PublishingSettings, StorageSettings
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.project.settings.section import Section
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.settings.traits import TraitSettings


class Settings(Section):
    """All settings, with a field for each table of `settings.toml`. The pages under docs/ describe the keys."""

    ingest: IngestSettings = IngestSettings()
    crawl: CrawlSettings = CrawlSettings()
    features: FeatureSettings = FeatureSettings()
    seeds: SeedSettings = SeedSettings()
    models: ModelSettings = ModelSettings()
    audience: AudienceSettings = AudienceSettings()
    traits: dict[str, TraitSettings] = Field(default={})
    response: ResponseSettings = ResponseSettings()
    publishing: PublishingSettings = PublishingSettings()
    compute: ComputeSettings = ComputeSettings()
    storage: StorageSettings = StorageSettings()
    destinations: dict[str, dict[str, Any]] = Field(default={}, exclude=True)
    """The raw tables. Each destination validates its own, and none goes into a run's record."""

    @field_validator("traits")
    @classmethod
    def _check_trait_names(cls, traits: dict[str, TraitSettings]) -> dict[str, TraitSettings]:
        for name in traits:
            if not re.fullmatch(r"[^\W_][\w-]*", name):
                raise ValueError(f"{name!r} cannot be written in a condition. Use letters, digits and _")
        return traits

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in the keys that `models.preset` implies, unless the user has set them."""
        models = given.get("models")
        preset = PRESETS.get(str(models.get("preset")), {}) if isinstance(models, dict) else {}
        plain = {name: keys for name, keys in preset.items() if isinstance(given.get(name, {}), dict)}
        return given | {name: keys | given.get(name, {}) for name, keys in plain.items()}


def describe_faults(error: ValidationError) -> str:
    """Return the errors of a validation on one line, each after the dotted name of its key."""
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())


def read_settings(path: Path) -> Settings:
    """Return the settings in this file, or the defaults if it does not exist. Invalid ones raise `InputError`."""
    if not path.exists():
        return Settings()
    try:
        return Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"{path}: {describe_faults(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
