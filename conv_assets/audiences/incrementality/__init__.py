"""What the ads added: the record of who was assigned to what, and the tables that follow from it."""

from conv_assets.audiences.incrementality.stage import build_incrementality, read_added, read_promised

__all__ = ["build_incrementality", "read_added", "read_promised"]
