"""The report, the pages of the study and the backtest, their charts, and Markdown for the Dagster UI.

Start at `build`. It loads each campaign's `results`, gets a recommendation from `advice`, and has `page` render the
templates. `reasons` compares an audience with everyone else, and `explanation` breaks a model's scores down by
feature.
"""
