"""Find the users most likely to convert on each advertising campaign."""

__version__ = "0.2.0"
