"""`refuse_copies`: a run ends on the latest weights that pass the copying check."""

import logging
import shutil
from collections.abc import Callable

from imle.errors import UserError
from imle.report.scores import fails
from imle.runs.folder import RunFolder


def settle_on_original(folder: RunFolder, check: Callable[[str], dict[str, float]]) -> None:
    """`check` scores a checkpoint by its name. Those that fail are not left among the checkpoints, unless all do."""

    def copies(name: str) -> bool:
        scores = check(name)
        return any(fails(scores, key) for key in scores)

    earlier = folder.earlier_checkpoints()
    chosen = next((name for name in ("last", *earlier) if not copies(name)), None)
    if chosen is None:
        raise UserError(
            f"the samples fail the copying check at every validation, so do not hand on {folder.path}. "
            "Give it more images, or add refuse_copies=false if copies are acceptable"
        )
    if chosen != "last":
        shutil.copyfile(folder.checkpoint("last"), folder.refused_file)
        folder.copy_checkpoint(chosen, "last")
        folder.snapshots_file.unlink(missing_ok=True)
        epoch = int(chosen.removeprefix("epoch-")) + 1
        logging.getLogger(__name__).warning(
            f"Later weights fail the copying check, so the run ends on those of epoch {epoch}. "
            f"The last ones are in {folder.refused_file}."
        )
    if chosen != "last" or not folder.checkpoint("best").exists() or copies("best"):
        folder.copy_checkpoint("last", "best")
    if folder.checkpoint("untuned").exists() and copies("untuned"):
        folder.checkpoint("untuned").unlink()
    for name in earlier:
        folder.checkpoint(name).unlink()
