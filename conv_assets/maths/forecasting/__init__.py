"""Forecasts how many of the users who are known on a day will convert within a horizon.

A *series* is anything that users convert on: a campaign, an item or a category. `history` holds their counts,
`baseline` extends each one's recent rate, and `correction` learns how such baselines missed on earlier days.
`forecaster` puts these together, and replays itself to measure its error.
"""
