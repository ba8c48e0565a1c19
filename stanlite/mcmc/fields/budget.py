"""Counts the work of fitting a field, so that the limit on it does not depend on timing."""

CALL_COST = 2e5  # of the Python code around one compiled evaluation, in the unit of `Density.cost`


class BudgetExceededError(Exception):
    """Ends a computation whose `Budget` is spent."""


class Budget:
    """A limit on work, in the unit of `Density.cost`."""

    def __init__(self, limit: float) -> None:
        self.limit, self.spent = limit, 0.0

    @property
    def remaining(self) -> float:
        return self.limit - self.spent

    def spend_cost(self, cost: float) -> None:
        self.spent += cost
        if self.spent > self.limit:
            raise BudgetExceededError
