"""What can go wrong, and how it is told."""


class HlotoolError(Exception):
    """Bad input or a missing requirement. The message names the cause and the way out."""


class TacticError(HlotoolError):
    """A tactic file that cannot be followed. This is never answered with a fallback."""


class FallbackWarning(UserWarning):
    """A rewrite failed, so the program runs without it."""


class CacheWarning(UserWarning):
    """An entry could not be used or stored. The program runs all the same."""


class Unstorable(Exception):
    """A program cannot be cached safely. The message says why, and is no fault."""


class Declined(Exception):
    """A step cannot prove that it would keep the answer. The message says why, and is no fault."""


def first_line(error: BaseException) -> str:
    """XLA and MLIR errors can carry a whole module after the line that matters."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
