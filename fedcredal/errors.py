"""What fedcredal raises and warns."""


class InputError(ValueError):
    """Something that the user gave cannot be used. Nothing was released or spent."""


class RowError(InputError):
    """One row is at fault. The text may quote it, so it must stay at the site."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} (counting from 0): {self.problem}"


class TooFewRowsError(InputError):
    """A release would say nothing useful. Decided from public values alone."""


class BudgetError(InputError):
    """The site's ledger does not allow a release."""


class FedcredalWarning(UserWarning):
    """A result is valid, but wider than the user may expect."""
