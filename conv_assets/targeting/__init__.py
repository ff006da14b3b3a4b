"""Who a campaign is meant for: its `audience_only` and its `cool_off_days`, as of any day.

`conditions` parses `audience_only`. A condition names either a column of `users` (see `user_columns`) or a trait that
is computed from `activity` (see `traits`). `filters` reads and checks each campaign's filter, and `past_days` says
who passed it on earlier days, so that tests and backtests see the population that the list has.
"""
