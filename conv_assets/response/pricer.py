"""Prices one impression at a time from memory, for a bidder."""

import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import getitem
from pathlib import Path
from pkgutil import resolve_name
from time import monotonic
from typing import Any, NamedTuple

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.response.impressions import ImpressionReader
from conv_assets.response.price_list import PriceList, ecpm, exploration_streams
from conv_assets.response.scoring import NO_USER

_WATCHED = ("history/index.json", "ledgers/refusals.parquet", "ledgers/erasures.parquet")
"""The first of these files of the store changes with the run in service, and the others with opt-outs and erasures."""


class Price(NamedTuple):
    """What one impression is worth. A value is NaN if its model, or the campaign's pricing or bid, is missing."""

    p_click: float
    p_conversion: float
    """The chance that a click leads to a conversion."""
    ecpm: float


@dataclass(frozen=True, slots=True)
class _Loaded:
    """All that one call of `price` reads. It is replaced as a whole, so that no price mixes two runs."""

    prices: PriceList
    reader: ImpressionReader
    exploration: float
    version: list[str | None]
    user_rows: Mapping[str, int]
    """By id, the users whose signals may be used."""


class Pricer:
    """The response models in service and the users' signals, in memory. It gives the results of `predict`.

    Any number of threads may call `price`, also while a new run is being loaded.
    """

    def __init__(self, project: Project, reload_seconds: float | None = 60, seed: int | None = None) -> None:
        """Load a project that is already open. See `open` for the arguments."""
        if reload_seconds is not None and not reload_seconds > 0:
            raise InputError(f"reload_seconds must be above 0, or None for never, not {reload_seconds}.")
        self._project = project
        self._streams = exploration_streams(seed)
        self._reload_seconds = reload_seconds or float("inf")
        # A forked process gets a lock of its own, since the one that it inherits may be held for good.
        self._lock_by_process: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._next_check = float("inf")
        self._loaded = self._load()
        self.price({"campaign_id": None})  # so that the first real call does not wait for the compiled code
        self._next_check = monotonic() + self._reload_seconds

    @staticmethod
    def open(
        data: str | Path | None = None, reload_seconds: float | None = 60, seed: int | None = None
    ) -> "Pricer":
        """Load the models in service in a data folder, and the signals of all users who have not said no.

        Args:
            data: The data folder. By default it is `$CONV_ASSETS_DATA`, else `./data`.
            reload_seconds: While it is in use, it looks this often for a new run, a withdrawal or an erasure, and
                takes that up in the background. With None, only `reload` does.
            seed: The same seed repeats the draws of Thompson sampling.

        Raises:
            InputError: There is no model to predict with.
        """
        return Pricer(Project.open(data), reload_seconds, seed)

    def price(self, impression: Mapping[str, Any], thompson: bool = False) -> Price:
        """Return the rates and the eCPM of one impression.

        Args:
            impression: Any of the columns of `ad_events`, with their values as text, numbers, times or None.
            thompson: Whether to score with a draw of the weights, and not with their means.

        Raises:
            InputError: No key is a column of `ad_events`, an id has lost digits, or a date can be read in two ways.
        """
        if monotonic() > self._next_check:
            self._start_check()
        loaded = self._loaded
        reader, prices = loaded.reader, loaded.prices
        if type(impression) is not dict:
            impression = dict(impression)
        # `cells` holds the models' columns from `campaign_id` on, then `timestamp`, `user_id` and `anonymous_id`.
        pick_cells = reader.pickers[tuple(impression)]
        cells = pick_cells((*impression.values(), None))  # None stands in for each column that is absent
        try:
            values = b"".join(map(getitem, reader.hashes, cells))
            campaign_id = reader.campaign_ids[cells[0]]
        except TypeError:  # a list, for one, cannot be looked up in a cache
            values = b"".join(
                hashes.function(cell) for hashes, cell in zip(reader.hashes, cells, strict=False)
            )
            campaign_id = reader.campaign_ids.function(cells[0])
        if reader.hour_hashes:
            values += reader.hour_hashes[reader.hour_of_week(cells[-3])]
        user = NO_USER
        if loaded.user_rows:
            user = loaded.user_rows.get(reader.user_id(cells[-2], cells[-1]), NO_USER)
        click_noise = conversion_noise = 0.0
        if thompson:
            click_noise, conversion_noise = (
                loaded.exploration * stream.standard_normal() for stream in self._streams
            )
        campaign = prices.campaigns.get(campaign_id, prices.new_campaign)
        p_click, p_conversion = campaign.rates_of_one(values, user, click_noise, conversion_noise)
        return Price(p_click, p_conversion, ecpm(campaign.pricing, campaign.bid, p_click, p_conversion))

    def reload(self) -> None:
        """Take up the run in service and the latest opt-outs. Prices stay as they are until then, or if it fails."""
        with self._lock_by_process[os.getpid()]:
            self._loaded = self._load()

    def _version(self) -> list[str | None]:
        return [self._project.store.root.digest(file) for file in _WATCHED]

    def _load(self) -> _Loaded:
        version = self._version()  # first, so that a change during the loading is noticed later
        # Publishing lies above this package, so it is looked up by name.
        with resolve_name("conv_assets.publishing:in_service")(self._project) as served:
            prices = PriceList(served)
        settings = self._project.settings
        return _Loaded(
            prices,
            ImpressionReader(settings.ingest, prices.fields, prices.folds_booleans),
            settings.response.exploration,
            version,
            prices.user_rows,
        )

    def _start_check(self) -> None:
        """Look for a change in a thread that then ends. So nothing needs closing, and a forked process looks too."""
        self._next_check = monotonic() + self._reload_seconds
        with suppress(RuntimeError):  # the interpreter is shutting down
            threading.Thread(target=self._check, name="conv-assets-pricer", daemon=False).start()

    def _check(self) -> None:
        lock = self._lock_by_process[os.getpid()]
        if not lock.acquire(blocking=False):
            return
        version = self._loaded.version
        try:
            version = self._version()
            if version != self._loaded.version:
                self._loaded = self._load()
        except Exception as error:  # whatever has failed, the bidder must go on
            log.warning("The pricer keeps its models, since the new ones cannot be loaded: %s", error)
            if version[1:] != self._loaded.version[1:]:
                # Someone has opted out or been erased. Until it is known who, nobody's signals are used.
                self._loaded = replace(self._loaded, user_rows={})
        finally:
            lock.release()
