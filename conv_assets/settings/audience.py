"""How audiences are sized and exported."""

from conv_assets.settings.section import Section


class AudienceSettings(Section):
    """`[audience]`"""
