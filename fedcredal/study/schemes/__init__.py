"""The kinds of release: what a site draws, and how a member's bodies become contours."""
