"""Telling a checkpoint exactly where training goes on."""

from typing import Any


def pin_position(checkpoint: dict[str, Any], epoch: int, batches: int) -> None:
    """Makes Lightning resume at `epoch`, after `batches` of its batches.

    Its own counters depend on the hook that saved, and from some it repeats or skips part of an epoch.
    """
    loop = checkpoint["loops"]["fit_loop"]
    begun = epoch + (batches > 0)
    for counters in loop["epoch_progress"].values():
        counters.update(ready=begun, started=begun, processed=epoch, completed=epoch)
    progress = loop["epoch_loop.batch_progress"]
    progress["total"] = dict.fromkeys(progress["total"], progress["total"]["processed"])
    progress["current"] = dict.fromkeys(progress["current"], batches)
    progress["is_last_batch"] = False
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation |= {kind: dict.fromkeys(validation[kind], 0) for kind in ("total", "current")} | {"is_last_batch": False}
    checkpoint["epoch"] = epoch
