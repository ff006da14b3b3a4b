"""Merging the cleaned files of a log into weekly slices, with each conversion's campaign."""
