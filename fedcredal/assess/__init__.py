"""Judging a rule or a study: plans before, and audits and monitoring after."""
