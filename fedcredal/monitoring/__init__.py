"""After day one: private rechecks at the sites, and their verdict at the server."""
