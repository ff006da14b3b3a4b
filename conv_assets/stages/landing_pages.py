"""The stage that builds `landing_pages`."""

from conv_assets.crawl.stage import PageFacts, build_landing_pages
from conv_assets.project.inputs import Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact


@stage(
    group="features",
    settings=["crawl"],
    facts=PageFacts,
    reads_files=True,
    keyed_by_content=True,
    working=["crawl_cache"],
    in_refresh=False,
    kept=True,
)
def landing_pages(scope: StageScope, creatives: Table) -> Artifact:
    """One row per landing URL, with its status, title and main text.

    Crawls on every call. The artifact, and so all that is built from it, changes only if a row does.
    """
    return build_landing_pages(scope, creatives.read(["landing_url"])["landing_url"].dropna())
