"""How conversions are attributed and seed sets drawn."""

from conv_assets.settings.section import Section


class SeedSettings(Section):
    """`[seeds]`"""
