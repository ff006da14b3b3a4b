"""How click and conversion rates are modelled."""

from conv_assets.settings.section import Section


class ResponseSettings(Section):
    """`[response]`"""
