"""`refuse_copies`: a run ends on the latest weights that pass the copying check."""

import logging
from collections.abc import Callable

from imle.data.splits import digest_of
from imle.errors import UserError
from imle.report.scores import fails
from imle.runs.folder import RunFolder


def settle_on_original(folder: RunFolder, check: Callable[[str], dict[str, float]]) -> None:
    """`check` scores a checkpoint by its name. Those that fail are set aside, unless all do."""
    verdicts: dict[str, bool] = {}

    def copies(name: str) -> bool:
        weights = digest_of(None, list(folder.read_checkpoint(name)["state_dict"].values()))
        if weights not in verdicts:
            scores = check(name)
            verdicts[weights] = any(fails(scores, key) for key in scores)
        return verdicts[weights]

    earlier = folder.earlier_checkpoints()
    chosen = next((name for name in ("last", *earlier) if not copies(name)), None)
    if chosen is None:
        raise UserError(
            f"the samples fail the copying check at every validation, so do not hand on {folder.path}. "
            "Give it more images, or add refuse_copies=false if copies are acceptable"
        )
    if chosen != "last":
        folder.copy_checkpoint("last", "refused/last")
        folder.copy_checkpoint(chosen, "last")
        folder.snapshots_file.unlink(missing_ok=True)
        epoch = int(chosen.removeprefix("epoch-")) + 1
        logging.getLogger(__name__).warning(
            f"Later weights fail the copying check, so the run ends on those of epoch {epoch}. "
            f"The last ones are in {folder.checkpoint('refused/last')}."
        )
    if chosen != "last" or not folder.checkpoint("best").exists() or copies("best"):
        folder.copy_checkpoint("last", "best")
    if folder.checkpoint("untuned").exists() and copies("untuned"):
        folder.copy_checkpoint("untuned", "refused/untuned")
        earlier.append("untuned")
    for name in earlier:
        folder.checkpoint(name).unlink()
