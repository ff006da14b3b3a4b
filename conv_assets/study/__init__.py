"""The study: the experiments of the two papers behind the project, repeated on the user's own data.

`cohorts` chooses the campaigns and their rows, `trials` fits the models, `estimates` turns their scores into AUCs
with intervals, and `experiments` makes the tables. The experiments on clicks are in `response.experiments`.

As in Liu, Pandey, Agarwal and Josifovski's paper, x is the most converters that a campaign's model may learn from.
"""

from conv_assets.study.stage import DRAWS, PAGE, read_results, run_study, study_folder

__all__ = ["DRAWS", "PAGE", "read_results", "run_study", "study_folder"]
