"""What goes into user profiles and campaign vectors."""

from conv_assets.settings.section import Section


class FeatureSettings(Section):
    """`[features]`"""
