"""Who has said no, by an opt-out or by withholding consent."""
