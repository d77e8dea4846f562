"""How long the solver may try."""

import math
import time
from dataclasses import dataclass

LOOKS_PER_SECOND = 1e8  # roughly
DEFAULT_WORK = 20 * LOOKS_PER_SECOND


@dataclass
class Budget:
    """Work is counted in looks at an edge, not in seconds, so it gives the same result on every machine.

    The deadline is a time of day, which holds for a subproblem wherever and whenever it starts.
    """

    work: float = DEFAULT_WORK
    deadline: float = math.inf

    @classmethod
    def of(cls, time_limit: float | None) -> "Budget":
        """The default work without a time limit, and any amount of work within one."""
        return cls() if time_limit is None else cls(math.inf, time.time() + time_limit)

    def seconds(self) -> float:
        return max(self.deadline - time.time(), 0.0)

    def expired(self) -> bool:
        return self.work <= 0 or time.time() >= self.deadline

    def looks(self) -> int:
        """The work that one call of a kernel, which sees no clock, may do."""
        return int(min(self.work, LOOKS_PER_SECOND * self.seconds(), 2**62))

    def share(self, fraction: float) -> "Budget":
        return Budget(self.work * fraction, self.deadline)
