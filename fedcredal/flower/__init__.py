"""The Flower apps and their launchers."""

import os

# Flower and Ray report usage, look for updates and install packages unless told not to. They read
# these settings when imported, so they are set here, before that. Child processes inherit them.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    FLWR_TRACING_ENABLED="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)
