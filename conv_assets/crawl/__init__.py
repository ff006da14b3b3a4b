"""Turns the landing URLs of creatives into the text of their pages.

`urls` and `trackers` normalise a URL. `saved` reads it from `input/`, or `crawler` fetches it through `hosts`
(rate limits) and `network` (the address check). `extract` then finds the page's text, with `streamed`, `content`
and `gates`. `cache` carries pages over to the next crawl.
"""
