"""The report, the charts that it and the study are drawn with, and Markdown for the Dagster UI."""
