#!/bin/sh
# Starts the server, and makes its folder first if there is none.
# Usage: start.sh HOST:PORT [FOLDER]
set -eu
address=${1:?usage: start.sh HOST:PORT [FOLDER]}
folder=${2:-${FEDCREDAL_SERVER:-fedcredal-server}}

[ -f "$folder/server.toml" ] || fedcredal server init "$address" --dir "$folder"
exec fedcredal server start --dir "$folder"
