"""Formats figures for sentences in the report, the terminal and the Dagster UI."""

from datetime import date

from conv_assets.evaluation.measured import Lift


def times(lift: float) -> str:
    """Format a lift, as in "2.4×" or "12×"."""
    return f"{lift:.1f}×" if lift < 10 else f"{lift:.0f}×"


def lift_with_interval(lift: Lift) -> str:
    """Format a lift and its interval, as in "2.4× (1.9× to 3.0×)"."""
    return f"{times(lift.lift)} ({times(lift.lift_low)} to {times(lift.lift_high)})"


def about(count: float) -> str:
    """Format an estimated count, with a decimal only while it is small."""
    return (f"{count:,.0f}" if abs(count) >= 9.95 else f"{count:.1f}".removesuffix(".0")).replace("-", "−")


def counted(count: int, thing: str) -> str:
    """Format a count with its noun, as in "1 user" or "1,200 users"."""
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def within(days: int | None) -> str:
    """Return " within 28 days", to follow a conversion rate. It is empty for the paper's examples, which have no
    period.
    """
    return f" within {counted(days, 'day')}" if days else ""


def long_date(day: date) -> str:
    """Format a date, as in "3 March 2025"."""
    return f"{day.day} {day:%B %Y}"
