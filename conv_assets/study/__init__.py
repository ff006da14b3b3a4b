"""The two papers' experiments, repeated on the project's own data."""

from conv_assets.study.stage import DRAWS, PAGE, read_results, run_study, study_folder

__all__ = ["DRAWS", "PAGE", "read_results", "run_study", "study_folder"]
