"""What people read or run: pages, tables of predictions, and exported queries."""
