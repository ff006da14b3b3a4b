"""Small utilities that depend on no other package of ours: days, hashes, errors, progress and code versions."""
