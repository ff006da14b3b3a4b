"""Turning one file's cells into typed rows, with a reason for each row that is dropped."""
