"""A study's public settings, the task and the scheme that they choose, and a site's release."""
