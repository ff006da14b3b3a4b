"""What every layer uses, and what uses no other: days, hashes, errors, progress and code versions."""
