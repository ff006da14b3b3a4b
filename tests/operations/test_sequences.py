"""Seeded sequences of everything that may happen to a data folder, checked after each step.

A step changes the input or damages a file, may start a command that is killed, and then gives a command.
`CONV_ASSETS_TEST_STEPS=1000` runs more of it.
"""

import hashlib
import json
import os
import random
import re
import shutil
import sys
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

from conv_assets import publishing, tables
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.basics.errors import InputError
from conv_assets.incrementality.record import LISTS, assignments_ledger
from conv_assets.project import Project
from conv_assets.publishing import History
from tests.operations.helpers import shown
from tests.operations.stand_ins import CAMPAIGNS, CREATIVES, one_database, random_models, run  # noqa: F401

STEPS, STEPS_PER_FOLDER = int(os.environ.get("CONV_ASSETS_TEST_STEPS", 14)), 50
USERS = [f"u{number:02}" for number in range(80)]
EMAILS = {
    user: f"person{number if number < 40 else 100 + number // 2}@shop.example"
    for number, user in enumerate(USERS)
}
"""Half of the ids come in pairs."""
MONDAY = pd.Timestamp("2020-01-06")
pytestmark = pytest.mark.usefixtures("random_models", "one_database")


class Killed(BaseException):
    pass


class Killer:
    """From the chosen change to a file on, every change fails, so that no handler can tidy up."""

    folder, left = None, 0

    def __call__(self, event, arguments):
        if self.folder is None or not event.startswith(("open", "os.", "shutil.rmtree")):
            return
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changes = writes or event in ("os.rename", "os.remove", "os.mkdir", "os.link", "shutil.rmtree")
        if changes and str(arguments[0]).startswith(self.folder) and ".lock" not in str(arguments[0]):
            self.left -= 1
            if self.left < 0:
                raise Killed


@pytest.fixture(scope="module")
def killer():
    sys.addaudithook(hook := Killer())
    return hook


def without_chance(path):
    """An order for files that the random names of versions and records have no part in."""
    return re.sub("[0-9a-f]{12,}", "", str(path)), path.stat().st_mtime_ns


class World:
    """A data folder, beside a plain account of who has said no and who has converted."""

    def __init__(self, data, seed):
        self.data, self.random, self.weeks = data, random.Random(seed), 0
        self.listed, self.opted_out, self.declined = [], set(), set()
        self.conversions, self.published_conversions = {}, {}
        self.assigned = set()
        for log in tables.LOGS:
            (data / "input" / log).mkdir(parents=True)
        (data / "input/creatives.csv").write_text(CREATIVES)
        (data / "settings.toml").write_text(
            '[audience]\nshare = 0.5\ncontrol_share = 0.2\ndestinations = ["meta", "xandr"]\n'
        )
        self.project = Project.open(data)
        self.new_week()
        self.save()

    def save(self):
        users = pd.DataFrame({"user_id": USERS, "email": EMAILS.values()})
        users["consent"] = ["no" if user in self.declined else "yes" for user in USERS]
        for name, rows in {"users": users, "opt_outs": pd.DataFrame({"user_id": self.listed})}.items():
            path, text = self.data / f"input/{name}.csv", rows.to_csv(index=False)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)

    def new_week(self):
        """Only the last two weeks' files stay."""
        monday = MONDAY + pd.Timedelta(weeks=self.weeks)
        days = [monday + pd.Timedelta(days=number % 7, hours=9) for number in range(len(USERS))]
        events = [(user, day, "view", CAMPAIGNS[day.day % 2]) for user, day in zip(USERS, days, strict=True)]
        converted = [(self.random.choice(USERS), days[6], "conversion", key) for key in CAMPAIGNS]
        self.conversions[self.weeks] = {(key, user) for user, *_, key in converted}
        logs = {
            "activity": pd.DataFrame({"user_id": USERS, "timestamp": days, "text": "a page"}),
            "ad_events": pd.DataFrame(
                events + converted, columns=["user_id", "timestamp", "event", "campaign_id"]
            ),
        }
        for log, rows in logs.items():
            rows.to_parquet(self.data / f"input/{log}/{self.weeks}.parquet")
            (self.data / f"input/{log}/{self.weeks - 2}.parquet").unlink(missing_ok=True)
        self.conversions.pop(self.weeks - 2, None)
        self.weeks += 1

    def opt_out(self):
        self.listed.append(user := self.random.choice(USERS))
        self.opted_out.add(user)

    def cut_opt_outs(self):
        self.listed = self.listed[:1]

    def opt_in(self):
        if self.opted_out:
            person = self.ids_of({self.random.choice(sorted(self.opted_out))})
            self.listed = [user for user in self.listed if user not in person]
            self.opted_out -= person
            self.declined -= person
            self.save()
            publishing.opt_in(self.project, sorted(person))

    def change_consent(self):
        self.declined ^= {self.random.choice([*USERS[::4], *sorted(self.declined) * 3])}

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

    def ids_of(self, users):
        return {user for user in USERS if EMAILS[user] in {EMAILS[each] for each in users}}

    def give(self, command):
        """A backfill or a rollback may be refused. A full run may not."""
        if command != "withdraw":
            with suppress(*[InputError] * (command != "run")), publishing.exclusive(self.project):
                if command == "rollback":
                    kept = [each.number for each in History.read(self.project).runs]
                    publishing.roll_back(self.project, self.random.choice([None, *kept]))
                else:
                    run(self.project, [self.random.choice(CAMPAIGNS)] if command == "backfill" else None)
                return command
        publishing.withdraw_opt_outs(self.project)
        return command if command == "withdraw" else f"refused {command}"

    def check_whole(self):
        """The files are the manifest's, and all of one day. Returns each campaign's members."""
        files, output = shown(self.data), self.data / "output"
        day, table = json.loads((output / "manifest.json").read_text())["as_of"], output / "audiences.parquet"
        rows = pd.read_parquet(table).query("group == 'audience'")
        assert set(rows["as_of"].astype(str)) <= {day}
        assert "report.html" not in files or (output / "report.html").read_text() == day
        members = {
            path.parent.name: pd.read_csv(path)["user_id"].tolist() for path in output.rglob("audience.csv")
        }
        assert {key: ids for key, ids in members.items() if ids} == rows.groupby("campaign_id")[
            "user_id"
        ].agg(list).to_dict()
        return members

    def check_record(self):
        """It holds every assignment that the output has ever shown, but none of an opt-out."""
        rows, gone = pd.read_parquet(self.data / "output/audiences.parquet"), self.ids_of(self.opted_out)
        self.assigned |= set(rows[["campaign_id", "user_id", "group"]].itertuples(index=False, name=None))
        self.assigned = {each for each in self.assigned if each[1] not in gone}
        lists, recorded = LISTS.rows(self.project), set()
        for key in CAMPAIGNS:
            own = (
                assignments_ledger(key)
                .rows(self.project)
                .merge(lists[lists["campaign_id"] == key], on="list")
            )
            recorded |= set(own[["campaign_id", "user_id", "group"]].itertuples(index=False, name=None))
        assert self.assigned <= recorded
        assert gone.isdisjoint(user for _, user, _ in recorded)

    def check(self, outcome):
        self.check_record()
        members, served = self.check_whole(), History.read(self.project).in_service
        assert shown(self.data) == served.files
        refused = self.ids_of(self.opted_out) | self.declined
        assert refused.isdisjoint(pd.read_parquet(self.data / "output/audiences.parquet")["user_id"])
        traces = refused | {hashlib.sha256(EMAILS[user].encode()).hexdigest() for user in refused}
        for path in (self.data / "output/audiences").rglob("*.*"):
            lines = (line for line in path.read_text().splitlines() if not line.endswith(":-1"))
            assert traces.isdisjoint(line.partition(",")[0] for line in lines), path
        # What a rolled-back run alone saw is forgotten.
        self.published_conversions = {
            n: c for n, c in self.published_conversions.items() if n <= served.number
        }
        if outcome == "run":
            self.published_conversions[served.number] = set().union(*self.conversions.values())
            converted = set().union(*self.published_conversions.values())
            assert not [pair for pair in converted if pair[1] in members[pair[0]]]
            for audience in map(AudienceFacts.of, served.audiences):  # and nobody else is kept out
                barred = refused | {user for key, user in converted if key == audience.key}
                assert len(USERS) - len(refused) >= audience.eligible >= len(USERS) - len(barred) - self.weeks
                assert audience.left_out["opted_out"] == len(self.ids_of(self.opted_out))
            assert all(members[key] for key in CAMPAIGNS)


@pytest.mark.parametrize("seed", range(-(-STEPS // STEPS_PER_FOLDER)))
def test_the_output_is_one_whole_run_without_anyone_who_said_no(seed, tmp_path, killer):
    world, seen = World(tmp_path, seed), Counter()
    world.check(world.give("run"))
    changes = ["new_week", "opt_out", "change_consent", "damage", "damage", "cut_opt_outs", "opt_in"]
    commands = ["run", "backfill", "rollback", "withdraw"]
    for step in range(min(STEPS, STEPS_PER_FOLDER)):
        if step % len(changes) == 0:
            world.random.shuffle(changes)
        getattr(world, change := changes[step % len(changes)])()
        world.save()
        if world.random.random() < 0.35:
            victim = world.random.choice(commands)
            killer.folder, killer.left = str(tmp_path), world.random.randrange(250 if victim == "run" else 40)
            try:
                world.check(world.give(victim))
            except Killed:
                seen[f"killed {victim}"] += 1
            finally:
                killer.folder = None
            if change != "damage":
                world.check_whole()
        outcome = world.give("run" if change == "new_week" and step % 3 else world.random.choice(commands))
        print(step, change, outcome)
        world.check(outcome)
        seen.update([change, outcome])
    print("seen", dict(seen))
