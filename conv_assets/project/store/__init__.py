"""The store, which holds all results between steps: artifacts, their typed facts, and their folders."""

from conv_assets.project.store.artifacts import OUTPUT, Artifact, Overlay, Store, Substitute
from conv_assets.project.store.facts import Day, Facts
from conv_assets.project.store.folder import Folder

__all__ = ["OUTPUT", "Artifact", "Day", "Facts", "Folder", "Overlay", "Store", "Substitute"]
