"""A deployment of our own: keys, processes, and what the runbooks' commands do."""
