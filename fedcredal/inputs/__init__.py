"""Users' tables, frames and models as checked arrays."""
