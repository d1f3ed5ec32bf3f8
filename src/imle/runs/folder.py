"""The files of a run. Reading them never runs code."""

import csv
import json
import math
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from imle.errors import UserError
from imle.files import replacing
from imle.memory import is_out_of_memory
from imle.runs.migration import migrated_checkpoint, migrated_config

FORMAT_VERSION = 2
_CAN_REPLACE_MAPPED = sys.platform != "win32"
FIGURES = (
    "fit",
    "regression",
    "simulations",
    "copula",
    "posterior",
    "samples",
    "ranges",
    "calibration",
    "columns",
    "pairs",
    "progress",
    "interpolation",
    "neighbours",
    "curves",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.yaml"
        self.scores_file = self.path / "metrics.json"
        self.history_file = self.path / "metrics.csv"
        self.summary_file = self.path / "summary.txt"
        self.figures = self.path / "figures"
        self.snapshots_file = self.figures / "progress.pt"
        self.callbacks = self.path / "callbacks"  # what the user's own write
        self.report = self.path / "report.html"
        self.rows_file, self.posterior_file = self.path / "rows.csv", self.path / "posterior.csv"
        self.simulations = self.path / "checkpoints" / "simulations.npy"

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.ckpt"

    def result_of(self, fit: str) -> str:
        """The checkpoint that a fit left under this name, or under another if the copying check has set it aside."""
        is_refused = not self.checkpoint(fit).exists() and self.checkpoint(f"refused/{fit}").exists()
        return f"refused/{fit}" if is_refused else fit

    def check_unused(self) -> None:
        if self.config_file.exists() and self.checkpoint("last").parent.exists():
            raise UserError(
                f"{self.path} already holds a run: choose another hydra.run.dir, or go on with resume={self.path}"
            )
        for path in (*vars(self).values(), self.checkpoint("last").parent):
            if path != self.path and os.path.lexists(path):
                raise UserError(f"a run would write over {path}: choose another hydra.run.dir")

    def is_unfinished(self) -> bool:
        return self.history_file.exists() and not self.scores_file.exists()

    def drop_results(self) -> None:
        for path in self.scores_file, self.report, *(self.figures / f"{name}.png" for name in FIGURES):
            path.unlink(missing_ok=True)

    @contextmanager
    def writing(self, config: Mapping[str, Any], is_new: bool = True) -> Iterator[None]:
        """Stores the config, and keeps other processes out of the folder. A killed one leaves no lock."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".imle-lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise UserError(f"another process is writing to {self.path}") from error
        try:
            if is_new:
                self.check_unused()
            for place in () if is_new else (self.path, self.figures, self.checkpoint("last").parent):
                for leftover in place.glob(".partial-*"):
                    leftover.unlink()
            with replacing(self.config_file, durable=True) as partial, partial.open("w", encoding="utf-8") as file:
                yaml.safe_dump({"format_version": FORMAT_VERSION, **config}, file, sort_keys=False, allow_unicode=True)
            yield
        finally:
            lock.release()
            Path(lock.lock_file).unlink(missing_ok=True)

    def save_figures(self, figures: Mapping[str, Any]) -> None:
        for name, picture in figures.items():
            with replacing(self.figures / f"{name}.png") as partial:
                picture.save(partial, "PNG")

    def read_config(self) -> dict[str, Any]:
        if not self.config_file.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.yaml")
        try:
            # Plain YAML: OmegaConf would resolve interpolations, which can read the environment.
            config = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{self.config_file} is not plain YAML: {getattr(error, 'problem', error)}") from error
        _check_version(config, self.config_file)
        if not all(isinstance(config.get(section), dict) for section in ("data", "model")):
            raise UserError(f"{self.config_file} is damaged: it lacks its data or model section")
        if "trainer" in config:  # an earlier run of a network lacks these
            config = {"augmentation": {}, "tuning": {}, "refuse_copies": False} | config
        return migrated_config(config) if config.pop("format_version") == 1 else config

    def data_settings(self) -> dict[str, Any]:
        """As they may be used on this machine."""
        settings = self.read_config()["data"]
        settings.pop("mirrors", None)  # a stranger's run must not choose whom this machine contacts
        if settings.get("root") and not Path(str(settings["root"])).expanduser().is_dir():
            settings["root"] = None  # the run has moved to another machine
        return settings

    def read_checkpoint(self, name: str) -> dict[str, Any]:
        path = self.checkpoint(name)
        checkpoint = read_tensors(path, mmap=True)
        _check_version(checkpoint, path)
        try:
            return migrated_checkpoint(checkpoint, self) if checkpoint["format_version"] == 1 else checkpoint
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: it does not say what its model is") from error

    def copy_checkpoint(self, name: str, to: str) -> None:
        with replacing(self.checkpoint(to), durable=True) as copy:
            shutil.copyfile(self.checkpoint(name), copy)

    def earlier_checkpoints(self) -> list[str]:
        """The names of those that a run which refuses copies keeps until it ends, the latest first."""
        return sorted((path.stem for path in self.checkpoint("last").parent.glob("epoch-*.ckpt")), reverse=True)

    def read_scores(self) -> dict[str, float]:
        return {
            name: math.nan if score is None else score
            for name, score in json.loads(self.scores_file.read_bytes()).items()
        }

    def history_rows(self) -> list[dict[str, str]]:
        if not self.history_file.exists():
            return []
        with self.history_file.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def read_history(self) -> dict[str, list[tuple[float, float]]]:
        """(epoch, value) pairs for each logged name."""
        history: dict[str, list[tuple[float, float]]] = {}
        for row in self.history_rows():
            for name, value in row.items():
                if value and "/" in name:
                    history.setdefault(name, []).append((float(row["epoch"]), float(value)))
        return history


def read_tensors(path: Path, mmap: bool) -> Any:
    import torch

    if not path.is_file():
        raise UserError(f"{path} does not exist")
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap and _CAN_REPLACE_MAPPED)
    except Exception as error:  # damaged bytes fail in too many ways to list
        if is_out_of_memory(error):
            raise
        raise UserError(f"{path} is damaged, or holds something other than weights and numbers") from error


def write_tensors(path: Path, content: Mapping[Any, Any]) -> None:
    import torch

    try:
        with replacing(path, durable=True) as partial, partial.open("wb") as file:
            torch.save(content, file)
    except RuntimeError as error:  # as torch closes its archive, it hides a full disk behind an error of its own
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def write_scores(path: Path, scores: Mapping[str, float]) -> None:
    with replacing(path) as partial:
        strict_json = {name: score if math.isfinite(score) else None for name, score in scores.items()}
        partial.write_text(json.dumps(strict_json, indent=2) + "\n")


def _check_version(content: object, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by imle: it has no format version")
    if not 1 <= version <= FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this imle reads up to format {FORMAT_VERSION}: upgrade imle")
