"""Users' files in, clean tables out, with a count of what was dropped and why."""

from conv_assets.ingest.build import campaign_ids, read_table
from conv_assets.ingest.checks.check import CHECKS, InputReport, check_input, check_tables
from conv_assets.ingest.checks.findings import Finding
from conv_assets.ingest.impressions import Impressions, read_impressions
from conv_assets.ingest.init import init_settings
from conv_assets.ingest.sources import input_signature

__all__ = [
    "CHECKS",
    "Finding",
    "Impressions",
    "InputReport",
    "campaign_ids",
    "check_input",
    "check_tables",
    "init_settings",
    "input_signature",
    "read_impressions",
    "read_table",
]
