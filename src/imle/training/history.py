"""`metrics.csv`, which is whole at every moment and goes on where a checkpoint does."""

import csv
import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from imle.files import replacing
from imle.runs.folder import RunFolder

_SECONDS_BETWEEN_WRITES = 10


class History(Logger):
    """Keeps the file's rows before `first_epoch`. Any later ones were logged after the checkpoint."""

    name = version = ""

    def __init__(self, folder: RunFolder, first_epoch: int) -> None:
        self.file, self.written_at = folder.history_file, time.monotonic()
        self.rows: list[dict[str, Any]] = [row for row in folder.history_rows() if float(row["epoch"]) < first_epoch]

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        epoch = metrics.get("epoch", self.rows[-1]["epoch"] if self.rows else 0)  # a callback's may have none
        self.rows.append({**metrics, "epoch": round(float(epoch)), "step": step})
        if time.monotonic() - self.written_at > _SECONDS_BETWEEN_WRITES:
            self.write()

    @rank_zero_only
    def write(self) -> None:
        with replacing(self.file) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, sorted({"epoch", *(name for row in self.rows for name in row)}))
            writer.writeheader()
            writer.writerows(self.rows)
        self.written_at = time.monotonic()
