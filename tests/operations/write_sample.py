"""`python -m tests.operations.write_sample` writes `format_N.tar.xz`: a small data folder in today's format.

It holds a published run of simulated data and the scores that it gave, but nothing that only training needs.
"""

import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from conv_assets.audiences import write_scores
from conv_assets.examples import SIZES, write_network
from conv_assets.project import Project
from conv_assets.project.store.folder import FORMAT_VERSION
from conv_assets.publishing import History, publish
from tests.operations.helpers import build_all

SAMPLE = Path(__file__).with_name(f"format_{FORMAT_VERSION}.tar.xz")
NETWORK = replace(
    SIZES["tiny"],
    users=200,
    campaigns=2,
    new_campaigns=0,
    weekly_events=300,
    weekly_impressions=300,
    click_rate=0.1,
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        data = Path(name)
        write_network(NETWORK, data)
        (data / "settings.toml").write_text("[features]\nmax_features = 100\n")
        build_all(project := Project.open(data))
        publish(project)
        write_scores(project, data / "scores.parquet")
        needed = {name.partition("/")[0] for name in History.read(project).in_service.artifacts}
        for child in set(project.store.root.children()) - needed - {"history", "users"}:
            (project.store.root / child).remove()
        shutil.rmtree(data / "input")
        with tarfile.open(SAMPLE, "w:xz") as archive:
            for child in ("settings.toml", "store", "output", "scores.parquet"):
                archive.add(data / child, child)
    print(f"Wrote {SAMPLE}, {SAMPLE.stat().st_size:,} bytes")
