"""Words, user profiles and campaign vectors."""
