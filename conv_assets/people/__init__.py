"""Which ids belong to one person.

`links` gathers what the input says, `graph` decides which links to trust, and `stage` builds the `people` asset from
the result. Later steps read that asset through `People`.
"""

from conv_assets.people.directory import People

__all__ = ["People"]
