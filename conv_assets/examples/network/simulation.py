"""A simulated ad network: the input files that it writes, and the truth behind them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.examples.network import logs
from conv_assets.examples.network.activity import browse
from conv_assets.examples.network.ads import serve, unprompted
from conv_assets.examples.network.campaigns import draw_campaigns
from conv_assets.examples.network.creatives import write_descriptions
from conv_assets.examples.network.parameters import START, Network
from conv_assets.examples.network.people import KINDS, NEEDS_THE_AD, draw_people, opt_outs_table, users_table
from conv_assets.examples.network.reach import BlockReach, Lists
from conv_assets.examples.network.spells import draw_spells
from conv_assets.project.basics.progress import tracked

_BLOCK_USERS = 100_000
_BLOCK_WEEKLY_ROWS = 500_000


class Simulation:
    """A simulated ad network, which writes its input files and knows the true probabilities behind them.

    Everything follows from the parameters, so the truth is drawn again on demand and never stored.

    Args:
        network: The parameters.
        lists: By week, counted from 0, a frame of `campaign_id, user_id`. Beside those whom it chooses itself, a
            campaign reaches everyone on its list for the week.
    """

    def __init__(self, network: Network, lists: Lists | None = None) -> None:
        self.network = network
        self.lists = lists or {}
        self.campaigns = draw_campaigns(network)

    def write(self, folder: Path) -> None:
        """Write the input tables into an empty folder, a block of users at a time."""
        network = self.network
        folder.mkdir(parents=True, exist_ok=True)
        write_descriptions(network, self.campaigns, folder)
        with ExitStack() as stack:
            writers: dict[str, pq.ParquetWriter] = {}
            for name, table in self._tables():
                if name not in writers:
                    path = folder / f"{name}.parquet"
                    path.parent.mkdir(exist_ok=True)
                    writers[name] = stack.enter_context(pq.ParquetWriter(path, table.schema))
                writers[name].write_table(table)

    def conversion_probabilities(self, campaign_ids: Sequence[str] | None = None) -> pd.DataFrame:
        """Return each user's probability that an ad makes them convert, if shown as the logs end, with their intent
        then.

        There is a row per `user_id` and a column per campaign: those of `campaign_ids`, or all.
        """
        by_id = {campaign.id: campaign for campaign in self.campaigns}
        frames = []
        for reach in self._blocks():
            people = reach.people
            now = pd.DataFrame({"user": np.arange(len(people)), "day": 7.0 * self.network.weeks})
            moved = people.kind == NEEDS_THE_AD
            truth = {
                campaign_id: np.where(moved, reach.probability(by_id[campaign_id], now), 0)
                for campaign_id in campaign_ids or by_id
            }
            frames.append(pd.DataFrame(truth, pd.Index(people.ids.to_pandas(), name="user_id")))
        return pd.concat(frames)

    def weekly_conversions(self, week: int | None = None) -> pd.DataFrame:
        """Return what an ad changes: `user_id, campaign_id, kind`, and the expected conversions `without_ad` and
        `with_ad`.

        They are for one week, counted from 0 and at the latest the one after the logs, which is the default. The
        second conversion that follows some clicks is not counted.
        """
        week = self.network.weeks if week is None else week
        frames = []
        for reach in self._blocks():
            users = pd.DataFrame(
                {"user_id": reach.people.ids.to_pandas(), "kind": np.take(KINDS, reach.people.kind)}
            )
            for campaign in self.campaigns:
                without, shown = reach.weekly_conversions(campaign, week)
                frames.append(users.assign(campaign_id=campaign.id, without_ad=without, with_ad=shown))
        return pd.concat(frames, ignore_index=True)

    def impressions(self) -> pd.DataFrame:
        """Return one row per logged view, with `p_click`, `p_conversion` (after a click) and what came of it.

        `converted` says that a conversion follows the click, even if only after the logs end.
        """
        frames = []
        for reach in self._blocks():
            for rows in serve(self.campaigns, reach):
                seen = logs.views(self.network, self.campaigns, reach.people, rows)
                frame = seen.select(["impression_id", "user_id", "campaign_id", "timestamp"]).to_pandas()
                frame = frame.join(rows[["p_click", "p_conversion", "clicked"]])
                frame["converted"] = rows["clicked"] & rows["conversion_day"].notna()
                frames.append(frame[(rows["day"] < 7 * self.network.weeks) & ~rows["held"]])
        return pd.concat(frames, ignore_index=True)

    def _blocks(self) -> Iterator[BlockReach]:
        """Draw the users in blocks that are small enough to hold a week of their logs in memory."""
        network = self.network
        rows = max(network.weekly_events, network.weekly_impressions)
        count = max(ceil(network.users / _BLOCK_USERS), ceil(rows / _BLOCK_WEEKLY_ROWS))
        blocks = np.array_split(np.arange(network.users), min(count, network.users))
        for block, numbers in enumerate(tracked(blocks, len(blocks), "Simulating blocks of users")):
            people = draw_people(network, block, numbers)
            yield BlockReach(network, people, draw_spells(network, people), self.lists)

    def _tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield rows to add, each time with the name of their file."""
        network = self.network
        for reach in self._blocks():
            people, spells = reach.people, reach.spells
            yield "users", users_table(network, people)
            yield "opt_outs", opt_outs_table(people)
            organic = unprompted(self.campaigns, reach)
            for week, rows in enumerate(serve(self.campaigns, reach)):
                yield from self._by_week("activity", browse(network, people, spells, week))
                random = network.random("logs", people.block, week)
                seen = logs.views(network, self.campaigns, people, rows)
                weeks_organic = organic[organic["conversion_day"] // 7 == week]
                events = [
                    logs.ad_events(random, rows, seen),
                    logs.unprompted_events(self.campaigns, people, weeks_organic),
                ]
                yield from self._by_week("ad_events", pa.concat_tables(events, promote_options="default"))
                visits = logs.site_visits(
                    network, random, self.campaigns, people, pd.concat([rows, weeks_organic])
                )
                yield from self._by_week("activity", pa.concat_tables(visits))

    def _by_week(self, name: str, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        """Cut a log's rows into weekly files. Rows outside the simulated weeks are dropped."""
        weeks = (table["timestamp"].to_numpy() - START) // np.timedelta64(7, "D")
        for week in np.intersect1d(weeks, range(self.network.weeks)):
            yield f"{name}/week-{week + 1:02}", table.filter(weeks == week)
