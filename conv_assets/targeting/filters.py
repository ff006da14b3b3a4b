"""Reads each campaign's filter from its settings, and checks it against the traits and the stored `users`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache, partial

import pandas as pd

from conv_assets.ingest.columns import squashed
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.traits import TraitSettings
from conv_assets.roster import Campaign
from conv_assets.targeting import user_columns
from conv_assets.targeting.conditions import Condition, Conditions, parse
from conv_assets.targeting.traits import Traits

SETTINGS = ("traits", "audience.only", "audience.cool_off_days", "seeds.repeat")
"""The settings that a stage must declare to read filters."""
PREFIX = "audience_"
"""What the columns of `campaigns` that override `[audience]` begin with."""
_PERSONAL = tables.SCHEMAS["users"].names


@dataclass(frozen=True)
class Filter:
    """The limits that a campaign sets on who may be listed. It is false if there are none.

    Attributes:
        conditions: The parsed `audience_only`, with each name spelt as in `users` or in `[traits]`.
        traits: The traits that the conditions name. Any other name is a column of `users`.
        cool_off_days: Those who converted in this many days before the as-of day stay out. It is 0 for a campaign
            without `repeat`, whose converters stay out for good whatever its filter says.
    """

    conditions: Conditions = ()
    traits: Traits = field(default_factory=dict)
    cool_off_days: int = 0

    def __bool__(self) -> bool:
        return bool(self.conditions or self.cool_off_days)

    @property
    def only(self) -> str | None:
        """The conditions as they were understood, or None if there are none."""
        return "; ".join(map(str, self.conditions)) or None


def traits_of(filters: Iterable[Filter]) -> dict[str, TraitSettings]:
    """Return the traits that any of the filters names."""
    return {name: trait for user_filter in filters for name, trait in user_filter.traits.items()}


def columns_of(filters: Iterable[Filter]) -> list[str]:
    """Return the columns of `users` that any of the filters names, in alphabetical order."""
    return sorted(
        {
            condition.column
            for user_filter in filters
            for condition in user_filter.conditions
            if condition.column not in user_filter.traits
        }
    )


def _usable_names(columns: list[str], traits: Traits) -> dict[str, str]:
    """Return the names that a condition may use, by their `squashed` form. Raises if two of them are alike."""
    names = {squashed(column): column for column in columns}
    for trait in traits:
        if rival := names.get(squashed(trait)):
            owner = f"the column {rival} of users" if rival in columns else f"traits.{rival}"
            raise InputError(
                f"settings.toml: traits.{trait} has the same name as {owner}, so audience_only could not tell "
                "them apart. Rename the trait."
            )
        names[squashed(trait)] = trait
    return {key: name for key, name in names.items() if name not in _PERSONAL}


def _resolve_name(typed: str, names: dict[str, str]) -> str:
    """Return the column or trait that the typed name stands for, or raise a `ValueError`."""
    if squashed(typed) in map(squashed, _PERSONAL):
        raise ValueError(
            f"{typed} tells who a user is. Mark the users in a column of their own, and name that"
        )
    if squashed(typed) in names:
        return names[squashed(typed)]
    if near := get_close_matches(squashed(typed), names, 1):
        hint = f"Did you mean {names[near[0]]}?"
    else:
        hint = f"A condition can name {', '.join(names.values())}, or a new [traits.NAME] of settings.toml"
    raise ValueError(f"users has no column {typed!r}. {hint}")


def _checked(
    condition: Condition, names: dict[str, str], traits: Traits, count_values: Callable[[str], pd.Series]
) -> Condition:
    """Return the condition with its name resolved, or raise a `ValueError` that says what is wrong with it."""
    condition = replace(condition, column=_resolve_name(condition.column, names))
    if condition.column not in traits:
        user_columns.require_matches(condition, count_values(condition.column))
    elif not condition.is_numeric:
        raise ValueError(f"{condition}: a trait is a number. Compare it like {condition.column} > 0")
    return condition


def read_filters(scope: Scope, campaigns: Sequence[Campaign]) -> list[Filter]:
    """Return each campaign's filter. The scope must hold `SETTINGS` and `users`.

    Raises:
        InputError: A condition cannot be read, or names a trait, column or value that does not exist.
    """
    traits, users = scope.settings.traits, scope.store.get("users")
    names = _usable_names(user_columns.column_names(users), traits)
    count_values = cache(partial(user_columns.count_values, users))

    @cache
    def read_conditions(text: str) -> Conditions:
        return tuple(_checked(condition, names, traits, count_values) for condition in parse(text))

    filters = []
    for campaign in campaigns:
        settings = campaign.settings(scope.settings.audience, prefix=PREFIX)
        try:
            conditions = read_conditions(settings.only or "")
        except ValueError as error:
            is_own = f"{PREFIX}only" in campaign.columns
            origin = (
                f"campaigns, campaign {campaign.id!r}: {PREFIX}" if is_own else "settings.toml: audience."
            )
            raise InputError(f"{origin}only: {error}{'' if str(error).endswith('?') else '.'}") from None
        named = {condition.column for condition in conditions}
        is_resting = settings.cool_off_days and campaign.settings(scope.settings.seeds).repeat
        filters.append(
            Filter(
                conditions,
                {name: trait for name, trait in traits.items() if name in named},
                settings.cool_off_days if is_resting else 0,
            )
        )
    return filters
