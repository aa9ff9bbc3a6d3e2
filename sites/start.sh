#!/bin/sh
# Checks the site's table, then answers studies until stopped.
# Usage: start.sh [SITE_FILE]
set -eu
umask 077
exec fedcredal site start "${1:-site.toml}"
