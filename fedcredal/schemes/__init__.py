"""One file for each kind of release."""
