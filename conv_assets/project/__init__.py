"""What code works on: a whole data folder (`Project`), or as much of it as a stage has declared (`StageScope`)."""

from conv_assets.project.data_folder import Project
from conv_assets.project.scope import Scope
from conv_assets.project.stage import Stage, StageScope, stage

__all__ = ["Project", "Scope", "Stage", "StageScope", "stage"]
