"""What the commands share: `name=value` arguments, and errors as one message."""

import atexit
import gc
import inspect
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imle.errors import UserError


@contextmanager
def reporting_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console that lacks τ or ± must not end a run
    # As an exit, so that files that are half written are removed on the way out.
    before = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        from imle.memory import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        sys.exit("Error: the memory ran out. If it was a GPU's, add device=cpu.")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)


def tune_process() -> None:
    """Before torch loads."""
    # Collecting garbage among the libraries' million objects, as they load and again on exit, takes a second.
    gc.set_threshold(100_000)
    atexit.register(_leave_uncollected)
    # On Linux, faulting in large activations page by page can cost a third of a step.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _leave_uncollected() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # it would list what is left as leaks. All our own output is done by now
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def run_command(command: Callable[..., None]) -> None:
    """Calls `command` with the `name=value` arguments. Hydra's grammar would trip over many paths."""
    from imle.runs.build import checked_settings

    tune_process()
    arguments = sys.argv[1:]
    if not arguments or {"-h", "--help"} & set(arguments):
        print(inspect.getdoc(command), file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    with reporting_errors():
        if stray := [argument for argument in arguments if "=" not in argument]:
            raise UserError(f"write arguments as name=value, not {stray[0]}")
        typed: dict[str, Any] = dict(argument.split("=", 1) for argument in arguments)
        for group in {"data", "fixed"} & inspect.signature(command).parameters.keys():  # each is one mapping
            inside = [name for name in typed if name.startswith(f"{group}.")]
            typed.setdefault(group, {name.partition(".")[2]: _value(name, typed.pop(name)) for name in inside})
        settings = checked_settings(command, typed, "")
        for name, parameter in inspect.signature(command).parameters.items():
            if parameter.default is parameter.empty and name not in settings:
                raise UserError(f"{name}=… is required")
        command(**settings)


def _value(name: str, text: str) -> Any:
    """As `imle-train` would read it."""
    from imle.cli.arguments import for_hydra
    from imle.cli.config import parsed_settings

    if name.startswith(("data.path", "data.root", "fixed.")):
        return text
    return parsed_settings(for_hydra([f"{name}={text}"])).get(name, text)


def output_path(out: str, overwrite: bool) -> Path:
    path = Path(out).expanduser()
    is_taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if is_taken and not overwrite:
        raise UserError(f"{path} already exists: choose another name, or add overwrite=true")
    return path
