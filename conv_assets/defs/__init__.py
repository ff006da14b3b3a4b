"""Dagster: assets, checks, jobs, schedule and sensor. Each is a few lines that call a stage."""
