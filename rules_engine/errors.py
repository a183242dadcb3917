"""The errors that callers tell apart. Each message says what is wrong and what to do."""

from collections.abc import Sequence


class SpanjudgeError(Exception):
    """Base of every error that is fit to show to a user."""


class Invalid(SpanjudgeError):
    """Input that cannot work. `field` is its path as the user wrote it, such as `filters[0].name`."""

    def __init__(self, field: str, problem: str, remedy: str = "") -> None:
        self.field = field
        self.problem = problem
        self.remedy = remedy
        text = f"{problem}. {remedy}" if remedy else problem
        super().__init__(f"{field}: {text}" if field else text)


class NotAllowed(Invalid):
    """The key is missing or unknown, or its role does not allow this."""


class NotFound(SpanjudgeError):
    """No such thing is stored."""


class Conflict(SpanjudgeError):
    """The change would break others. `dependents` holds their ids and names."""

    def __init__(self, message: str, dependents: Sequence[tuple[str, str]] = ()) -> None:
        self.dependents = tuple(dependents)
        super().__init__(message)


class TooLarge(SpanjudgeError):
    """Input past a stated limit."""


class Unavailable(SpanjudgeError):
    """A passing fault of ours, in storage or from overload. The same call may work later."""
