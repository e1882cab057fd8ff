"""The exceptions. A wrong argument raises a plain ValueError or TypeError."""


class EngineError(RuntimeError):
    """The model could not be loaded, or the engine has stopped."""


class InputError(ValueError):
    """One input failed, and the engine goes on.

    `index` is its place among the inputs. `code` is "context_length_exceeded", "length" for JSON that was cut off,
    or None.
    """

    def __init__(self, message: str, index: int = 0, code: str | None = None) -> None:
        super().__init__(message, index, code)
        self.message = message
        self.index = index
        self.code = code

    def __str__(self) -> str:
        return f"input {self.index}: {self.message}"


class Complaint(Exception):
    """Its text is all that the user needs to see."""
