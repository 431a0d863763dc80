"""The two failures that reach a user as one message instead of a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what the user asked for. The command line exits with status 2."""


class TrainingError(RuntimeError):
    """A run that cannot go on, such as one that met a NaN. The command line exits with status 1."""


class StorageError(TrainingError):
    """A file could not be written, as on a full disk."""


class UnavailableError(UserError):
    """A robot or a machine cannot be used as it is now. The experiment is not at fault."""


class BusyError(UnavailableError):
    """Another process is writing to the run folder."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that does not exist, pointing to the nearest one that does."""
    # `repr` shows characters that pass for spaces.
    subject = f"unknown {kind} {name!r:.200}"
    by_lower = {option.lower(): option for option in valid}
    if not by_lower:
        return UserError(f"{subject}: there are none to choose from")
    nearest = by_lower[difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0)[0]]
    listing = f" (valid: {', '.join(by_lower.values())})" if 1 < len(by_lower) <= 30 else ""
    return UserError(f"{subject}: the nearest valid one is '{nearest}'{listing}")
