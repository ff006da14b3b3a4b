import shutil
from dataclasses import replace

import pandas as pd
import pytest

from conv_assets.audiences import without_users, write_scores
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import output_of
from conv_assets.features import profiles, stage
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Folder
from conv_assets.roster import read_roster
from conv_assets.stages import graph


class Desk:
    """A trained project, with short ways to change its input and read its audiences."""

    def __init__(self, project):
        self.project = project
        self.campaigns = read_roster(project).active
        self.key = self.campaigns[0].key

    def configure(self, **settings):
        audience = AudienceSettings(
            **{"xandr_external_ids": True} | settings
        )  # the simulated ids are not integers
        changed = self.project.settings.model_copy(update={"audience": audience})
        self.project = replace(self.project, settings=changed)

    def read(self, table):
        (path,) = (self.project.data / "input").glob(f"{table}*")
        return pd.read_csv(path, dtype=str) if path.suffix == ".csv" else pd.read_parquet(path)

    def replace(self, table, rows):
        for path in (self.project.data / "input").glob(f"{table}.*"):
            path.unlink()
        pd.DataFrame(rows).to_csv(self.project.data / "input" / f"{table}.csv", index=False)
        read_table(self.project, table)
        if table == "campaigns":
            graph.campaign_roster(self.project)
            self.campaigns = read_roster(self.project).active

    def build(self, *published, **settings):
        """The first campaign's audience, given the audiences published so far, oldest first."""
        self.configure(**settings)

        def latest(key, before):
            return next((each for each in reversed(published) if self.facts(each).as_of < before), None)

        return graph.audience(self.project, self.campaigns[:1], latest)[0]

    def build_all(self, **settings):
        self.configure(**settings)
        return graph.audience(self.project, self.campaigns)

    def set_cells(self, **columns):
        """Cells of `campaigns`, from the first campaign on."""
        cells = {name: pd.Series(values, dtype=object) for name, values in columns.items()}
        self.replace("campaigns", {"campaign_id": pd.Series([each.id for each in self.campaigns]), **cells})

    def scores(self, model=None, name="scores.parquet"):
        write_scores(self.project, path := self.project.data / name, model)
        return pd.read_csv(path) if name.endswith(".csv") else pd.read_parquet(path)

    def cut_into_shards(self, monkeypatch):
        monkeypatch.setattr(stage, "SHARD_TOKENS", 50_000)
        (self.project.store.root / profiles.NAME).remove()
        assert profiles.ProfileFacts.of(graph.user_profiles(self.project)).shards > 2

    def withdraw(self, audience, user_ids):
        target = Folder.at(str(self.project.data / "amended" / audience.name))
        target.remove()
        facts = without_users(self.project, audience, target, user_ids)
        return replace(audience, folder=target, meta=facts.model_dump())

    def a_week_old(self, audience):
        facts = self.facts(audience)
        return replace(audience, meta=facts.but(as_of=facts.as_of - 7).model_dump())

    facts = staticmethod(AudienceFacts.of)

    def keep(self, audience, name):
        """A copy that outlives the next build."""
        path = shutil.copytree(audience.folder.path, self.project.data / "kept" / name)
        return replace(audience, folder=Folder.at(str(path)))

    @staticmethod
    def files(audience):
        folder = output_of(audience.folder, audience.name)
        return {name: folder.read_bytes(name).decode() for name in folder.files()}

    @staticmethod
    def table(audience, name="audience.csv"):
        path = output_of(audience.folder, audience.name).url(name)
        return pd.read_csv(path, dtype={"user_id": str}, keep_default_na=False)

    def ids(self, audience, name="audience.csv"):
        return self.table(audience, name)["user_id"].tolist()


@pytest.fixture
def desk(trained):
    return Desk(trained)


@pytest.fixture(scope="session")
def rankings(trained_folder, tmp_path_factory):
    """For each campaign, the rows of all its eligible users, best first."""
    desk = Desk(Project.open(shutil.copytree(trained_folder, tmp_path_factory.mktemp("rankings") / "data")))
    return [desk.table(each) for each in desk.build_all(share=1)]


@pytest.fixture
def ranked(rankings):
    """The ids of the first campaign's."""
    return rankings[0]["user_id"].tolist()


@pytest.fixture(scope="session")
def groups(trained_folder, tmp_path_factory):
    """The first campaign's ids by group, for `count=30, control_share=0.2, holdout_share=0.2`."""
    desk = Desk(Project.open(shutil.copytree(trained_folder, tmp_path_factory.mktemp("groups") / "data")))
    audience = desk.build(count=30, control_share=0.2, holdout_share=0.2)
    lists = {group: desk.ids(audience, f"{group}.csv") for group in ("audience", "control", "holdout")}
    return lists | {"all held out": desk.ids(graph.holdout(desk.project), "holdout.csv")}
