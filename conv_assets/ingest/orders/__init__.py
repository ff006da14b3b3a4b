"""Orders: their statuses, their net values, and which export of each is the latest."""
