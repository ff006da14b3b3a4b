"""How figures are put in the report's sentences, in the terminal and in the Dagster UI."""

from datetime import date

from conv_assets.evaluation.measured import Lift


def times(lift: float) -> str:
    return f"{lift:.1f}×" if lift < 10 else f"{lift:.0f}×"


def lift_with_interval(lift: Lift) -> str:
    return f"{times(lift.lift)} ({times(lift.lift_low)} to {times(lift.lift_high)})"


def about(count: float) -> str:
    """An estimate, with a decimal only while it is small."""
    return (f"{count:,.0f}" if abs(count) >= 9.95 else f"{count:.1f}".removesuffix(".0")).replace("-", "−")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def within(days: int | None) -> str:
    """The period of a conversion rate, to follow those words. The paper's examples have none."""
    return f" within {counted(days, 'day')}" if days else ""


def long_date(day: date) -> str:
    return f"{day.day} {day:%B %Y}"
