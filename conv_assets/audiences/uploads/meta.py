"""`meta.csv`, for a Meta custom audience."""

from conv_assets.audiences.uploads.base import ContactFile

FORMAT = ContactFile("meta", {"meta_email": "email", "meta_phone": "phone", "meta_madid": "madid"})
