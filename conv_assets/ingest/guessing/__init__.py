"""Guesses the sources for a folder of exports: each file's table, its columns, and how its cells are written.

Only `conv-assets init` guesses, and the user confirms. A run never does. `sampling` reads the first rows of the
files, `roles` and `column` judge a column by its name and by its cells, and `tables` decides what a file holds.
"""

from conv_assets.ingest.guessing.guess import Guess, NoTableError
from conv_assets.ingest.guessing.neighbours import Neighbours
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.sampling import sample_input
from conv_assets.ingest.guessing.tables import guess_sources

__all__ = ["FileSample", "Guess", "Neighbours", "NoTableError", "guess_sources", "sample_input"]
