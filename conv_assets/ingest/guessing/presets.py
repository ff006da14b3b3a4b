"""Recognises the vendors' feeds that have a preset."""

from conv_assets.ingest.columns import squashed
from conv_assets.ingest.guessing.sample import FileSample

_SIGNS = {
    "shopify": ("Name", "Lineitem name", "Financial Status"),
    "ga4": ("user_pseudo_id", "event_params"),
    "snowplow": ("domain_userid", "derived_tstamp"),
    "segment": ("anonymous_id", "received_at"),
    "xandr": ("user_id_64", "auction_id_64"),
    "cm360": ("Event Time", "Advertiser ID"),
}


def preset_of(sample: FileSample) -> str | None:
    """Return the preset whose telltale columns the file has, if any."""
    header = set(map(squashed, sample.header))
    return next((preset for preset, signs in _SIGNS.items() if header >= set(map(squashed, signs))), None)
