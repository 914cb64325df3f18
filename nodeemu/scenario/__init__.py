"""From the user's files to validated plans."""
