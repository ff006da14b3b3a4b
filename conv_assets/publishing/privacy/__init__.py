"""Withdrawals, access and erasure."""
