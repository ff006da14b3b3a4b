"""The columns and files of the stored `users` that say when each fact was true."""

VALID_FROM = "valid_from"
"""The time from which a row holds. In `rows.parquet`, that of the user's latest dated row."""
CONSENT_AT = "consent_at"
"""The time of the statement that `consent` rests on. It is null if that statement has no date."""
CONTACT_COLUMNS = ("email", "phone", "device_id")
HISTORY = "history.parquet"
"""`user_id, valid_from` and the extra columns, in order of the first two. It exists only if some row is dated.

A user's undated values come first, with a null `valid_from`. In a dated row, "" ends the value before it, and
null says that the row's file does not have the column.
"""
