"""Which models are trained, and how."""

from conv_assets.settings.section import Section


class ModelSettings(Section):
    """`[models]`"""
