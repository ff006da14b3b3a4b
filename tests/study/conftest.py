from tests.report.conftest import browser, show

__all__ = ["browser", "show"]
