"""Seeded sequences of everything that may happen to a data folder, checked after each step.

A step changes the input or damages a file, may start a command that is killed, and then gives a command.
`CONV_ASSETS_TEST_STEPS=1000` runs more of it.
"""

import hashlib
import json
import os
import sys
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

from conv_assets import publishing
from conv_assets.audiences import converters
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.conversions import CONVERSIONS
from conv_assets.audiences.incrementality.record import LISTS, assignments_ledger
from conv_assets.project.basics.errors import InputError
from conv_assets.project.digests import DigestKey
from conv_assets.publishing import History
from conv_assets.stages.frozen import is_frozen
from tests.operations.helpers import shown
from tests.operations.stand_ins import one_database, random_models, refresh, run  # noqa: F401
from tests.operations.traces import files_naming
from tests.operations.world import CUSTOMERS, World

STEPS, STEPS_PER_FOLDER = int(os.environ.get("CONV_ASSETS_TEST_STEPS", 20)), 50
REFUSALS = ["opt_out", "change_consent", "cut_opt_outs", "opt_in", "link_cookie", "merge_customers", "erase"]
CORRECTIONS = ["correct_file", "change_goal", "swap_campaign", "change_zone"]
COMMANDS = ["run", "refresh", "backfill", "rollback", "withdraw"]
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


def give(world, command):
    """A refresh, a backfill or a rollback may be refused. A full run may not."""
    if command != "withdraw":
        with suppress(*[InputError] * (command != "run")), publishing.exclusive(world.project):
            if command == "rollback":
                kept = [kept.number for kept in History.read(world.project).runs]
                publishing.roll_back(world.project, world.random.choice([None, *kept]))
            elif command == "refresh":
                refresh(world.project)
            else:
                run(world.project, [world.random.choice(world.campaigns)] if command == "backfill" else None)
            return command
    publishing.withdraw_opt_outs(world.project)
    return command if command == "withdraw" else f"refused {command}"


def members_if_whole(world):
    """The files are the manifest's, and all of one day but the lists of campaigns that wait for a model.

    Returns each campaign's members.
    """
    files, output = shown(world.data), world.data / "output"
    day, table = json.loads((output / "manifest.json").read_text())["as_of"], output / "audiences.parquet"
    rows = pd.read_parquet(table).query("group == 'audience'")
    waiting = {key for kept in History.read(world.project).runs for key in kept.waiting}
    assert set(rows.loc[~rows["campaign_id"].isin(waiting), "as_of"].astype(str)) <= {day}
    assert "report.html" not in files or (output / "report.html").read_text() == day
    members = {
        path.parent.name: pd.read_csv(path)["user_id"].tolist() for path in output.rglob("audience.csv")
    }
    assert {key: ids for key, ids in members.items() if ids} == rows.groupby("campaign_id")["user_id"].agg(
        list
    ).to_dict()
    return members


class Auditor:
    """Checks a world after each command, and remembers what earlier commands have shown."""

    def __init__(self, world):
        self.world, self.assigned, self.sides, self.seen_by_run = world, set(), {}, {}
        self.models = None
        """The ids of the models in service after the last command. A killed one may have changed them."""

    def named(self, rows):
        """The ledger's rows with `user_id`."""
        ids = self.world.ids
        names = dict(zip(DigestKey.read(self.world.project).digests(ids), ids, strict=True))
        return rows.assign(user_id=rows["user"].map(names))

    def check_record(self):
        """It holds every assignment that the output has ever shown, but none of an opt-out."""
        world, columns = self.world, ["campaign_id", "user_id", "group"]
        rows, gone = (
            pd.read_parquet(world.data / "output/audiences.parquet"),
            world.ids_of(world.opted_out | world.erased),
        )
        self.assigned |= set(rows[columns].itertuples(index=False, name=None))
        self.assigned = {assignment for assignment in self.assigned if assignment[1] not in gone}
        recorded = set()
        for key, lists in LISTS.rows(world.project).groupby("campaign_id"):
            own = self.named(assignments_ledger(key).rows(world.project)).merge(lists, on="list")
            recorded |= set(own[columns].itertuples(index=False, name=None))
        assert self.assigned <= recorded
        assert gone.isdisjoint(user for _, user, _ in recorded)

    def check_refusals(self):
        world = self.world
        refused = world.ids_of(world.opted_out | world.declined | world.erased)
        assert refused.isdisjoint(pd.read_parquet(world.data / "output/audiences.parquet")["user_id"])
        traces = refused | {
            hashlib.sha256(world.emails[user].encode()).hexdigest() for user in refused & set(CUSTOMERS)
        }
        for path in (world.data / "output/audiences").rglob("*.*"):
            lines = (line for line in path.read_text().splitlines() if not line.endswith(":-1"))
            assert traces.isdisjoint(line.partition(",")[0] for line in lines), path
        assert not files_naming(world.data / "store/ledgers", [*world.ids, *world.emails.values()])
        return refused

    def check_erasures(self):
        world = self.world
        if world.erased:
            assert not files_naming(
                world.data, [*world.erased, *(world.emails[user] for user in world.erased & set(CUSTOMERS))]
            )

    def check_new_lists(self, served, members, refused):
        """Each person is listed once, and nobody is kept out but the refused and the converters."""
        world = self.world
        converted = set().union(*self.seen_by_run.values())
        people = {frozenset(world.ids_of({user})) for user in world.ids}
        eligible = {person for person in people if not person & refused and person & set(CUSTOMERS)}
        rows = pd.read_parquet(world.data / "output/audiences.parquet")
        for audience in map(AudienceFacts.of, served.audiences):
            chosen = rows.loc[rows["campaign_id"] == audience.key, "user_id"]
            assert members[audience.key] and set(chosen) <= set(CUSTOMERS)
            assert len({frozenset(world.ids_of({user})) for user in chosen}) == len(chosen)
            still_real = {one.user for key, one in world.logged() if key == audience.key}
            assert world.ids_of(still_real).isdisjoint(chosen)
            if audience.key in served.waiting:
                continue
            once = world.ids_of({one.user for key, one in converted | world.logged() if key == audience.key})
            ever = world.ids_of({one.user for one in world.conversions}) | once
            assert len(eligible) >= audience.eligible >= sum(not person & ever for person in eligible)
            assert audience.left_out["opted_out"] == len(
                {person for person in people if person & world.opted_out - world.erased}
            )

    def check(self, outcome):
        world = self.world
        self.check_record()
        members, served = members_if_whole(world), History.read(world.project).in_service
        assert shown(world.data) == served.files
        refused = self.check_refusals()
        models = {name: model for name, model in served.ids.items() if is_frozen(name)}
        if outcome == "refresh" and self.models is not None:
            assert models.items() <= self.models.items()
        self.models = models
        if outcome in ("run", "refresh"):
            self.seen_by_run[served.number] = world.logged()
            self.check_new_lists(served, members, refused)
        return members


def changes_in_turn(world, changes):
    """Each change once, in a random order, and then again."""
    for step in range(min(STEPS, STEPS_PER_FOLDER)):
        if step % len(changes) == 0:
            world.random.shuffle(changes)
        getattr(world, change := changes[step % len(changes)])()
        world.save()
        yield step, change


@pytest.mark.parametrize("seed", range(-(-STEPS // STEPS_PER_FOLDER)))
def test_the_output_is_one_whole_run_without_anyone_who_said_no(seed, tmp_path, killer):
    world, seen = World(tmp_path, seed), Counter()
    auditor = Auditor(world)
    auditor.check(give(world, "run"))
    for step, change in changes_in_turn(world, ["new_week", "damage", "damage", *REFUSALS]):
        if change == "erase":
            auditor.check_erasures()
        if world.random.random() < 0.35:
            victim = world.random.choice(COMMANDS)
            killer.folder, killer.left = (
                str(tmp_path),
                world.random.randrange(250 if victim in ("run", "refresh") else 40),
            )
            try:
                auditor.check(give(world, victim))
            except Killed:
                seen[f"killed {victim}"] += 1
                auditor.models = None
            finally:
                killer.folder = None
            if change != "damage":
                members_if_whole(world)
        commands = ["run", "refresh"] if change == "new_week" and step % 3 else COMMANDS
        outcome = give(world, world.random.choice(commands))
        print(step, change, outcome)
        auditor.check(outcome)
        seen.update([change, outcome])
    print("seen", dict(seen))
    assert seen["refresh"] or seen["refused refresh"]


class LedgerModel:
    """What the ledgers should hold: each pair of campaign and conversion, with the first run that saw it."""

    def __init__(self, world):
        self.world, self.first_run, self.followed_goals = world, {}, {}

    def publish(self, number):
        world = self.world
        logged = world.logged()
        present = [
            one for one in world.conversions if one.week in world.weeks and one.user not in world.erased
        ]
        self.followed_goals[world.goal_campaign] = world.goal
        open_lists = set(LISTS.rows(world.project).query("delivered.isna()")["campaign_id"])
        for key, goal in self.followed_goals.items():  # a removed campaign counts on under its last goal
            logged |= {(key, one) for one in present if world.meets_goal(one, goal)}

        def stays(key, one):
            if one.item and key not in self.followed_goals:
                return True
            return one.week not in world.weeks and (
                not one.item or world.meets_goal(one, self.followed_goals[key])
            )

        remembered = {pair: first for pair, first in self.first_run.items() if pair in logged or stays(*pair)}
        self.first_run = dict.fromkeys(logged, number) | remembered
        self.followed_goals = {
            key: goal
            for key, goal in self.followed_goals.items()
            if key in open_lists | {world.goal_campaign}
        }

    def roll_back(self, number):
        self.first_run = {pair: first for pair, first in self.first_run.items() if first <= number}

    def rows(self):
        """Conversions are told apart by their day and minute, which a change of time zone leaves alone."""
        return sorted(
            (key, one.user, one.time.day, one.time.minute)
            for key, one in self.first_run
            if one.user not in self.world.erased
        )


@pytest.mark.parametrize("seed", range(-(-STEPS // STEPS_PER_FOLDER)))
def test_the_ledgers_hold_each_real_conversion_once(seed, tmp_path):
    world = World(tmp_path, seed)
    auditor, model = Auditor(world), LedgerModel(world)

    def stored(ledger):
        rows = auditor.named(ledger.rows(world.project))
        times = rows["timestamp"].dt
        return sorted(zip(rows["campaign_id"], rows["user_id"], times.day, times.minute, strict=True))

    auditor.check(give(world, "run"))
    model.publish(1)
    changes = ["new_week", "new_week", "new_week", "link_cookie", "merge_customers", "erase", *CORRECTIONS]
    for step, change in changes_in_turn(world, changes):
        outcome = give(world, world.random.choice(["run", "run", "refresh", "rollback", "withdraw"]))
        print(step, change, outcome)
        members = auditor.check(outcome)
        auditor.check_erasures()
        number = History.read(world.project).in_service.number
        if outcome == "rollback":
            model.roll_back(number)
        if outcome in ("run", "refresh"):
            model.publish(number)
            for key, user, *_ in model.rows():
                assert world.ids_of({user}).isdisjoint(members.get(key, []))

        # The ledger of converters repeats a conversion for every id of its person, and that of conversions
        # starts with the first list.
        expected = model.rows()
        assert set(expected) <= set(stored(converters.LEDGER))
        assert set(stored(converters.LEDGER)) <= {
            (key, other, *time) for key, user, *time in expected for other in world.ids_of({user})
        }
        first_list = pd.Timestamp(0) + pd.Timedelta(days=int(LISTS.rows(world.project)["as_of"].min()))
        since_first_list = {
            (key, one.user, one.time.day, one.time.minute)
            for key, one in model.first_run
            if one.time >= first_list
        }
        assert stored(CONVERSIONS) == [row for row in expected if row in since_first_list]
