"""`imle-dashboard`"""

from typing import Literal

from imle.cli.commands import run_command
from imle.errors import UserError


def dashboard(
    entity: str,
    project: str = "imle",
    features: str = "classifier",
    split: Literal["test", "validation"] = "test",
) -> None:
    """Creates the dashboard as a saved view of a W&B project, and prints its address.

    usage: imle-dashboard entity=YOUR_TEAM [project=imle] [features=classifier] [split=test|validation]

    features and split are as in the names of the runs' scores, such as test/classifier/recall.
    """
    from imle.training.dashboard import workspace
    from imle.training.loggers import require_login

    require_login("and try again")
    try:
        print(workspace(entity, project, features, split).save().url)
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"W&B did not save the dashboard in {entity}/{project}: {error}") from error


def main() -> None:
    run_command(dashboard)
