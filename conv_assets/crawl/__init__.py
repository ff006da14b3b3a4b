"""From the landing URLs of creatives to the text of their pages."""
