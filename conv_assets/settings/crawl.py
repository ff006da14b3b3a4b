"""How landing pages are fetched."""

from conv_assets.settings.section import Section


class CrawlSettings(Section):
    """`[crawl]`"""
