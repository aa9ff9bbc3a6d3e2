"""What a user may state about a table."""

from fedcredal.data.names import Columns

__all__ = ["Columns"]
