"""The study, its table of scores, and the formats that are stored."""
