"""Finds the columns of `campaigns` that set nothing, and judges whether they were meant to."""

import re
from collections.abc import Collection
from difflib import get_close_matches

import pyarrow as pa

from conv_assets.ingest.columns import plain_name
from conv_assets.project.settings import Settings
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.settings.section import Section
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.tables import SCHEMAS, goals

_READ = (*SCHEMAS["campaigns"].names, "conversion_id", *goals.COLUMNS)
_INSTRUCTIONS = re.compile(
    r"(^|_)(audience|goals?|only|exclu[a-z]+|inclu[a-z]+|suppress[a-z]*|target(ing)?|filter|m(ax|in)(imum)?|limit"
    r"|cap|size|days|window|holdout|country|countries|region|geo|language|gender|ages?|paused?|active|enabled"
    r"|sku|items?|products?)(_|$)"
)


def idle_columns(
    campaigns: pa.Table, user_columns: Collection[str], settings: Settings
) -> dict[str, str | None]:
    """Return each filled column that nothing reads, with advice if it looks like an instruction, or else None.

    Ignoring an instruction, such as `country` or a misspelt setting, would publish a list that was not asked
    for.
    """
    known = [
        *_READ,
        *SeedSettings.model_fields,
        *(f"audience_{key}" for key in AudienceSettings.model_fields),
    ]
    sections = {name: section for name, section in settings if isinstance(section, Section)}
    shared = {key: name for name, section in sections.items() for key in type(section).model_fields}
    notes = set(map(plain_name, settings.ingest.campaign_notes))
    idle: dict[str, str | None] = {}
    for column in campaigns.column_names:
        if column in known or column in notes or campaigns[column].null_count == len(campaigns):
            continue
        spelt = [name for name in known if name in (f"audience_{column}", column.removeprefix("seeds_"))]
        if column == "budget":  # Ad platforms export each campaign's own, which is only a note.
            idle[column] = None
        elif near := spelt or get_close_matches(column, known, 1, 0.86):
            idle[column] = f"did you mean {near[0]}?"
        elif column in shared:
            idle[column] = (
                f"{shared[column]}.{column} is the same for all campaigns, and goes in settings.toml"
            )
        elif column in user_columns:
            idle[column] = f'to list only some users, write "{column} = ..." in a column audience_only'
        else:
            idle[column] = (
                "docs/settings.md lists what a campaign can set" if _INSTRUCTIONS.search(column) else None
            )
    return idle
