"""The training stages called in order, for notebooks. Nothing is locked or published."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

from threadpoolctl import threadpool_limits

from conv_assets import tables
from conv_assets.audiences import build_opt_outs
from conv_assets.crawl import build_landing_pages
from conv_assets.evaluation.campaign import build_evaluations
from conv_assets.features.campaigns import build_campaign_vectors
from conv_assets.features.profiles import build_user_profiles
from conv_assets.ingest import ingest_table
from conv_assets.project import Project
from conv_assets.roster import Campaign, build_roster, read_roster
from conv_assets.seeds.delays import build_conversion_delays
from conv_assets.seeds.stage import build_seed_sets
from conv_assets.store import Overlay
from conv_assets.training.campaign_models import MODELS, build_local_models, build_pooled_models
from conv_assets.training.pooled_fit import build_pooled_fit


@contextmanager
def aside(project: Project, name: str) -> Iterator[Project]:
    """The project, building in a folder of the store that is removed when the block ends. What `run` stored stays."""
    scratch = project.store.root / name
    scratch.remove()
    try:
        yield replace(project, store=Overlay(scratch, project.store))
    finally:
        scratch.remove()


def read_input(project: Project) -> None:
    project.store.drop_damaged()
    for name in tables.SCHEMAS:
        if name == "opt_outs":
            build_opt_outs(project)
        else:
            ingest_table(project, name)


def prepare(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Up to the seed sets. Returns the active campaigns."""
    read_input(project)
    build_roster(project, as_of)
    for build in (build_landing_pages, build_campaign_vectors, build_user_profiles, build_conversion_delays):
        build(project)
    campaigns = read_roster(project).active
    build_seed_sets(project, campaigns)
    return campaigns


def train(project: Project, as_of: date | None = None) -> list[Campaign]:
    """Up to the evaluations. Returns the active campaigns."""
    campaigns = prepare(project, as_of)
    with threadpool_limits(1):  # as in a run, since BLAS rounds differently on several threads
        build_local_models(project, campaigns)
        build_pooled_fit(project)
        for model in MODELS[1:]:
            build_pooled_models(project, campaigns, model)
        build_evaluations(project, campaigns)
    return campaigns
