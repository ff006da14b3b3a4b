"""Users' files in, clean tables out, with a count of what was dropped and why."""

from conv_assets.ingest.build import campaign_ids, ingest_table, input_signature

__all__ = ["campaign_ids", "ingest_table", "input_signature"]
