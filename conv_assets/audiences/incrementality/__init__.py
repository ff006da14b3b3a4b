"""What the ads added: the record of who was assigned to what, and the tables that follow from it."""

from conv_assets.audiences.incrementality.build import read_added, read_promised

__all__ = ["read_added", "read_promised"]
