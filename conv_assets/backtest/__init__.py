"""The backtest: replays earlier as-of days, and sets what would have been reported then beside what really followed."""

from conv_assets.backtest.stage import PAGE, ROUNDS, TABLE, backtest_folder, read_backtest, run_backtest

__all__ = ["PAGE", "ROUNDS", "TABLE", "backtest_folder", "read_backtest", "run_backtest"]
