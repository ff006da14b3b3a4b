"""Choosing each campaign's users, a shard at a time."""
