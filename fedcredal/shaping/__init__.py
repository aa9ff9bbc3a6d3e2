"""Learning the intervals' shape: a private survey at each site, and a fit at the server."""
