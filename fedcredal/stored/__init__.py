"""The envelope of stored files, and all that is known of their older formats."""
