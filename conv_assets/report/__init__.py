"""The report, the charts that it and the study are drawn with, and Markdown for the Dagster UI."""

from conv_assets.report.build import build_report

__all__ = ["build_report"]
