"""What a study would give, from public values alone."""
