"""A data folder beside a plain account of it: who is who, who has said no, and who has converted."""

import os
import random
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatch

import pandas as pd

from conv_assets import publishing
from conv_assets.project import Project, tables
from tests.operations.stand_ins import CREATIVES

CUSTOMERS = [f"user{number:02}" for number in range(80)]
MONDAY = pd.Timestamp("2020-01-06")
GOALS = ["pan-0", "pan-0; pan-1", "pan-*"]
ZONES = ["UTC", "Etc/GMT-3"]


@dataclass(frozen=True)
class Conversion:
    """A logged conversion has a `campaign`, and a purchase has an `item`. The time is as the file spells it."""

    week: int
    user: str
    time: pd.Timestamp
    campaign: str | None = None
    item: str | None = None


def without_chance(path):
    """An order for files that the random names of versions and records have no part in."""
    return re.sub("[0-9a-f]{12,}", "", str(path)), path.stat().st_mtime_ns


class World:
    """Each public method without arguments is one thing that may happen. `save` then writes the input."""

    def __init__(self, data, seed):
        self.data, self.random = data, random.Random(seed)
        self.emails = {
            user: f"person{n if n < 40 else 100 + n // 2}@shop.example" for n, user in enumerate(CUSTOMERS)
        }
        self.cookies = {f"cookie{number:02}": None for number in range(20)}
        """Each has activity from the start, and gets its customer when it is linked."""
        self.listed, self.opted_out, self.declined, self.erased = [], set(), set(), set()
        self.weeks, self.conversions = [], []
        self.goal_campaign, self.goal, self.zone = "pans0", GOALS[-1], "UTC"
        for log in tables.LOGS:
            (data / "input" / log).mkdir(parents=True)
        (data / "input/creatives.csv").write_text(CREATIVES)
        self.new_week()
        self.save()

    @property
    def ids(self):
        return [*CUSTOMERS, *self.cookies]

    @property
    def campaigns(self):
        return ["boots", "tents", self.goal_campaign]

    def ids_of(self, users):
        """All ids of these people."""
        owners = {self.cookies.get(user) or user for user in users}
        emails = {self.emails[user] for user in owners if user in self.emails}
        customers = {user for user in CUSTOMERS if self.emails[user] in emails}
        return owners | customers | {cookie for cookie, owner in self.cookies.items() if owner in customers}

    def _someone(self, among):
        return self.random.choice(sorted(set(among) - self.erased))

    def _write(self, name, rows):
        path, text = self.data / "input" / name, rows.to_csv(index=False)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)

    def _write_week(self, week):
        days = [
            MONDAY + pd.Timedelta(weeks=week, days=number % 7, hours=9) for number in range(len(self.ids))
        ]
        own = [conversion for conversion in self.conversions if conversion.week == week]
        pages = [(user, day, "view", "page") for user, day in zip(self.ids, days, strict=True)]
        views = [(user, day, "view", ["boots", "tents"][day.day % 2]) for user, day, *_ in pages]
        purchases = [(one.user, one.time, "purchase", one.item) for one in own if one.item]
        logged = [(one.user, one.time, "conversion", one.campaign) for one in own if one.campaign]
        self._write(
            f"activity/{week}.csv",
            pd.DataFrame(pages + purchases, columns=["user_id", "timestamp", "kind", "item_id"]),
        )
        self._write(
            f"ad_events/{week}.csv",
            pd.DataFrame(views + logged, columns=["user_id", "timestamp", "event", "campaign_id"]),
        )

    def save(self):
        consent = ["no" if user in self.declined else "yes" for user in CUSTOMERS]
        links = [(owner, cookie) for cookie, owner in self.cookies.items() if owner]
        self._write(
            "users.csv",
            pd.DataFrame({"user_id": CUSTOMERS, "email": self.emails.values(), "consent": consent}),
        )
        self._write("opt_outs.csv", pd.DataFrame({"user_id": self.listed}))
        self._write("identities.csv", pd.DataFrame(links, columns=["user_id", "other_id"]))
        self._write(
            "campaigns.csv", pd.DataFrame({"campaign_id": [self.goal_campaign], "goal_item": self.goal})
        )
        for week in self.weeks:
            self._write_week(week)
        (self.data / "settings.toml").write_text(
            f'[ingest]\ntime_zone = "{self.zone}"\n'
            '[audience]\nshare = 0.5\ncontrol_share = 0.2\ndestinations = ["meta", "xandr"]\n'
            "xandr_external_ids = true\n"
        )
        self.project = Project.open(self.data)

    def new_week(self):
        """Only the last two weeks' files stay."""
        self.weeks.append(week := self.weeks[-1] + 1 if self.weeks else 0)
        kinds = [{"campaign": key} for key in ("boots", "boots", "tents", "tents")]
        kinds += [{"item": f"pan-{number % 3}"} for number in range(6)]
        for number, kind in enumerate(kinds):
            time = MONDAY + pd.Timedelta(
                weeks=week, days=self.random.randrange(1, 7), hours=12, minutes=number
            )
            self.conversions.append(Conversion(week, self._someone(self.ids), time, **kind))
        if len(self.weeks) > 2:
            oldest = self.weeks.pop(0)
            for log in tables.LOGS:
                (self.data / f"input/{log}/{oldest}.csv").unlink()

    def correct_file(self):
        """One conversion turns out to be false. Each week keeps those that every campaign needs to have one."""
        present = [one for one in self.conversions if one.week in self.weeks and one.time.minute % 2]
        if present:
            self.conversions.remove(self.random.choice(present))

    def change_goal(self):
        self.goal = self.random.choice([goal for goal in GOALS if goal != self.goal])

    def swap_campaign(self):
        self.goal_campaign = f"pans{int(self.goal_campaign.removeprefix('pans')) + 1}"

    def change_zone(self):
        self.zone = self.random.choice([zone for zone in ZONES if zone != self.zone])

    def link_cookie(self):
        if unlinked := [
            cookie for cookie, owner in self.cookies.items() if not owner and cookie not in self.erased
        ]:
            self.cookies[self.random.choice(unlinked)] = self._someone(CUSTOMERS)

    def merge_customers(self):
        kept, merged = self._someone(CUSTOMERS), self._someone(CUSTOMERS)
        self.emails |= dict.fromkeys(self.ids_of({merged}) & set(CUSTOMERS), self.emails[kept])

    def opt_out(self):
        self.listed.append(user := self._someone(self.ids))
        self.opted_out.add(user)

    def cut_opt_outs(self):
        self.listed = self.listed[:1]

    def opt_in(self):
        if self.opted_out - self.erased:
            person = self.ids_of({self._someone(self.opted_out)})
            self.listed = [user for user in self.listed if user not in person]
            self.opted_out -= person
            self.declined -= person
            self.save()
            publishing.opt_in(self.project, sorted(person))

    def erase(self):
        user = self._someone(self.ids)
        self.erased |= self.ids_of({user})
        assert not publishing.erase(self.project, [user]).unknown

    def change_consent(self):
        self.declined ^= {self.random.choice([*CUSTOMERS[::4], *sorted(self.declined) * 3])}

    def damage(self):
        """Empty, cut or delete one file, or delete a folder that the input can give again."""
        places = ["output", "store/history", "store/ledgers", "store/audience", "store/amended", "store"]
        files = [path for path in (self.data / self.random.choice(places)).rglob("*") if path.is_file()]
        if self.random.random() < 0.15:
            rebuilt = ["output", "store/activity_weeks", "store/ad_events_files", "store/users"]
            shutil.rmtree(self.data / self.random.choice(rebuilt), ignore_errors=True)
        elif files:
            path = self.random.choice(sorted(files, key=without_chance))
            if (size := self.random.choice([None, 0, path.stat().st_size // 2])) is None:
                path.unlink()
            else:
                os.truncate(path, size)

    def meets_goal(self, conversion, goal=None):
        return any(fnmatch(conversion.item or "", item) for item in (goal or self.goal).split("; "))

    def logged(self):
        """The pairs of campaign and conversion that today's input shows."""
        present = [one for one in self.conversions if one.week in self.weeks and one.user not in self.erased]
        pairs = {(one.campaign, one) for one in present if one.campaign}
        return pairs | {(self.goal_campaign, one) for one in present if self.meets_goal(one)}
