"""How the input files are read."""

from conv_assets.settings.section import Section


class IngestSettings(Section):
    """`[ingest]`"""
