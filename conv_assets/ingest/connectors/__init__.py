"""The kinds of source, and all that a source from another package needs.

A source is a function `take(offer)`, which is called for each feed. It adds an `Input` to `offer.inputs` for whatever
it can read, and removes the files that it has dealt with from `offer.files`, so that later sources do not see them.
Plug-ins are asked first, in order of name.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from conv_assets.ingest.connectors import bigquery, delta, iceberg, plain_files, warehouse
from conv_assets.ingest.connectors.offer import Offer
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.plugins import Plugin, Registry, skip_or_raise

__all__ = ["CONNECTORS", "Batch", "Input", "Offer", "from_arrow"]

Connector = Callable[[Offer], None]
_BUILT_IN: dict[str, Connector] = {
    "warehouse": warehouse.take,
    "bigquery": bigquery.take,
    "delta": delta.take,
    "iceberg": iceberg.take,
    "files": plain_files.take,
}


def _as_connector(plugin: Plugin, target: Any) -> Connector:
    if not callable(target):
        raise plugin.error("must be a function that takes an Offer")
    return target


SOURCES = Registry("source", _BUILT_IN, _as_connector)


def _read(plugin: Plugin, reader: Callable[[Input], Iterator[Batch]], source: Input) -> Iterator[Batch]:
    with plugin.reporting(f"cannot read {source.url}"):
        yield from reader(source)


def _take_by_plugin(plugin: Plugin, offer: Offer) -> None:
    """Let one plug-in claim files. If it fails, the offer stays as it was.

    Its code version joins the stamp of its inputs, so editing it has those read again, and no others.
    """
    take = SOURCES[plugin.name]
    trial = replace(offer, files=dict(offer.files), inputs=[], passed_over={})
    with plugin.reporting():
        take(trial)
        inputs = [
            replace(
                source,
                stamp=fingerprint([source.stamp, plugin.code_version]),
                reader=partial(_read, plugin, source.reader),
            )
            for source in trial.inputs
        ]
    offer.files = trial.files
    offer.inputs += inputs
    offer.passed_over |= trial.passed_over


def _take_by_plugins(offer: Offer) -> None:
    for plugin in SOURCES.plugins.values():
        try:
            _take_by_plugin(plugin, offer)
        except InputError as error:
            skip_or_raise(error)


CONNECTORS: tuple[Connector, ...] = (_take_by_plugins, *_BUILT_IN.values())
"""The functions to call with an offer, in this order."""
