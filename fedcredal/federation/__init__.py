"""The study, the site's step, the server's step, and what they store."""
