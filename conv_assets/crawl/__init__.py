"""From the landing URLs of creatives to the text of their pages."""

from conv_assets.crawl.stage import build_landing_pages

__all__ = ["build_landing_pages"]
