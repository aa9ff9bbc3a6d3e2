"""What happens at a site: its rows, its step, its ledger and its policy."""
