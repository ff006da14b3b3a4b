"""Dagster: assets, checks, jobs, schedule and sensor. Each is a few lines that call a stage."""

import warnings

# Single-run backfills and partitioned checks are marked as such in the Dagster releases that we allow.
# Dagster itself passes `owners` when it copies a sensor.
warnings.filterwarnings(
    "ignore", "Parameter `(backfill_policy|owners)`|Specifying a partitions_def on an AssetCheckSpec"
)
