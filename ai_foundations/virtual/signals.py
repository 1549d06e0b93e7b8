"""The exceptions with which a dry run steers a script. No `except` of the script catches them."""


class Signal(BaseException):
    pass


class Stopped(Signal):
    """Ends the run. Its message says why the rest was not seen, unless the user asked for that."""


class Exited(Signal):
    """The script called `os._exit`."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code
