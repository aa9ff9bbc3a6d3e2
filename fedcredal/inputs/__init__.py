"""Arrays, frames, models and settings, checked where they enter."""
