"""Merges the cleaned files of an event log into slices of one or more weeks.

`segments` lays out a cleaned file by week. `weeks` decides which slices there are and which have changed, and
`slices` writes one. `attribution` and `dated` give conversions their campaign and their time.
"""
