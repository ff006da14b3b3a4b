"""Turns the raw cells of one input into typed rows, with a reason for each row that is dropped.

`cleaned` caches each input in the store, and `reading` loops over its batches. For one batch, `cells` flattens
and trims the columns in Arrow, `batch_sql` writes the query that types and validates them, using `cell_sql`,
`values`, `spelling` and `rules`, and `clean` runs it. `drops` counts what was dropped.
"""
