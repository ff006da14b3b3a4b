"""The audiences that were uploaded and then rolled back."""

from collections.abc import Iterator

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project import Project
from conv_assets.project.store import Artifact
from conv_assets.publishing import feed
from conv_assets.publishing.history import History
from conv_assets.publishing.repair import repair_artifact


def rolled_back_audiences(project: Project) -> Iterator[Artifact]:
    """Yield the rolled-back audiences that have files for Xandr, whose users the next upload must remove."""
    for run in History.read(project).runs:
        if run.rolled_back and feed.continues(project, run):
            for audience in run.audiences:
                if "xandr" in AudienceFacts.of(audience).uploads and repair_artifact(project, audience):
                    yield audience
