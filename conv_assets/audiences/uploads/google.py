"""`google.csv`, for Google Customer Match."""

from conv_assets.audiences.uploads.base import ContactFile

FORMAT = ContactFile("google", {"google_email": "Email", "google_phone": "Phone"})
