"""The options that a message can name. A command words each as its flag, and a Python call as its argument.

    raise InputError(f"Give either {Option.AT} or {Option.GRID}.")

From a command, that reads "Give either --at or --grid." From Python, it reads "Give either `at` or `grid`."
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto


class Option(Enum):
    """Each is called as its flag is. As text, it is worded for whoever is calling."""

    ABOVE = auto()
    ALL_DATA = auto()
    AMONG = auto()
    AT = auto()
    BELOW = auto()
    COORDINATOR = auto()
    COUNT = auto()
    COVARIATE = auto()
    CRS = auto()
    CYCLE = auto()
    DATA = auto()
    DIMS = auto()
    FORCING = auto()
    FROM = auto()
    GEOMETRY = auto()
    GRID = auto()
    HISTORY = auto()
    INIT = auto()
    KEEP_ALL = auto()
    LEADS = auto()
    MASK = auto()
    MEMBERS = auto()
    MISSING = auto()
    MODEL = auto()
    NAME = auto()
    NO_STD = auto()
    OVERWRITE = auto()
    PARAMETER = auto()
    PERIODIC = auto()
    PLOT = auto()
    PROCESS = auto()
    QUANTILE = auto()
    REJECTED = auto()
    RUN = auto()
    SAVE_STATE = auto()
    SCHEDULER = auto()
    SELECT = auto()
    SET = auto()
    SKIP = auto()
    SOLVER = auto()
    SPARSE = auto()
    STATE = auto()
    STATIONS = auto()
    SYMMETRY = auto()
    TEST_FROM = auto()
    TIME = auto()
    TIMES = auto()
    VAR = auto()
    VECTOR = auto()
    WITHHOLD = auto()
    WORKDIR = auto()
    WORKERS = auto()

    def __str__(self) -> str:
        return _current_wording().name(self)

    def given(self, value: object) -> str:
        """Word the option with a value, as in `--time date`."""
        return _current_wording().given(self, str(value))

    def pair(self, key: str, value: object) -> str:
        """Word the option with a key and its value, as in `--select level=500`."""
        return _current_wording().pair(self, key, str(value))


class Flags:
    """The wording of the command line."""

    def name(self, option: Option) -> str:
        return "--" + option.name.lower().replace("_", "-")

    def given(self, option: Option, value: str) -> str:
        return f"{self.name(option)} {value}"

    def pair(self, option: Option, key: str, value: str) -> str:
        is_table = value.startswith("{")  # whose braces a shell would expand
        return self.given(option, f"'{key}={value}'" if is_table else f"{key}={value}")


@dataclass(frozen=True)
class Arguments:
    """The wording of a Python function. `names` has the arguments that are not called as their flags are."""

    names: Mapping[Option, str]

    def name(self, option: Option) -> str:
        return f"`{SWITCHES.get(option) or self._argument(option)}`"

    def given(self, option: Option, value: str) -> str:
        return f'`{self._argument(option)}="{value}"`'

    def pair(self, option: Option, key: str, value: str) -> str:
        return f'`{self._argument(option)}={{"{key}": {LITERALS.get(value, value)}}}`'

    def _argument(self, option: Option) -> str:
        return self.names.get(option, option.name.lower())


ARGUMENT_NAMES = {
    Option.COVARIATE: "covariates",
    Option.FROM: "observations",
    Option.PARAMETER: "parameters",
    Option.QUANTILE: "quantiles",
    Option.SET: "settings",
    Option.VAR: "variables",
    Option.VECTOR: "vectors",
}
SWITCHES = {
    Option.ALL_DATA: "all_data=True",
    Option.KEEP_ALL: "keep_all=True",
    Option.NO_STD: "std=False",
    Option.OVERWRITE: "overwrite=True",
}
LITERALS = {"true": "True", "false": "False", "": "…"}

_wording: ContextVar[Flags | Arguments | None] = ContextVar("wording", default=None)


def in_command() -> AbstractContextManager[None]:
    """Word options as flags, even where the command calls a public function."""
    return _worded_by(Flags())


@contextmanager
def in_python(names: Mapping[Option, str] | None = None) -> Iterator[None]:
    """Decorate a public function. `names` has the arguments that it calls otherwise than the other functions do."""
    with _worded_by(Arguments({**ARGUMENT_NAMES, **(names or {})})):
        yield


@contextmanager
def _worded_by(wording: Flags | Arguments) -> Iterator[None]:
    token = _wording.set(_wording.get() or wording)  # the outermost caller is the user's
    try:
        yield
    finally:
        _wording.reset(token)


def _current_wording() -> Flags | Arguments:
    return _wording.get() or Flags()
