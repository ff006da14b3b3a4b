"""Reads the user's files into clean tables, and counts the rows that were dropped and why.

`build.read_table` is the entry point. It takes a table through these steps:

1. `sources` lists the table's inputs, using the `feeds` of the settings and the `connectors`.
2. `formats` reads an input as batches of raw cells, and `columns` maps its header to the table's columns.
3. `cleaning` types and validates the rows, and caches each cleaned input in the store.
4. `logs` merges the cleaned inputs of an event log into weekly slices, after `orders` has deduplicated its
orders.
   `small` and `users` merge those of the other tables into one row per id.

`checks` reports on the stored tables. `init` and `guessing` suggest settings for unfamiliar files.
"""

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
