"""The kinds of source. To add one, write a module with a function `take` and list it in `CONNECTORS`.

`take(offer)` is called for each feed. It adds an `Input` to `offer.inputs` for whatever it can read, and removes
the files that it has dealt with from `offer.files`, so that later connectors do not see them.
"""

from collections.abc import Callable

from conv_assets.ingest.connectors import delta, iceberg, plain_files, warehouse
from conv_assets.ingest.connectors.offer import Offer

CONNECTORS: tuple[Callable[[Offer], None], ...] = (
    warehouse.take,
    delta.take,
    iceberg.take,
    plain_files.take,
)
