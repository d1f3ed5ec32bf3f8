"""Who starts the processes of a fit: torchrun, SLURM's srun, or Lightning itself."""

import os

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from imle.errors import UserError


def cluster_environment() -> ClusterEnvironment | None:
    """Within a SLURM job, Lightning would take every process for one of srun's tasks. Elsewhere it knows best."""
    if "SLURM_NTASKS" not in os.environ:
        return None
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    is_one_of_several = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    # Lightning's requeueing would write, and later load, checkpoints of its own in the working folder.
    return SLURMEnvironment(auto_requeue=False) if is_one_of_several else LightningEnvironment()


def check_processes(wanted: int, nodes: int) -> None:
    """Processes that wait for others that never start would hang, and too many would each train alone."""
    if TorchElasticEnvironment.detect():
        starter, started = "torchrun", int(os.environ["WORLD_SIZE"])
    elif "SLURM_NTASKS" in os.environ and wanted > 1:
        starter, started = "srun", int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        if started == nodes == 1:
            return
    else:
        return
    if started != wanted:
        raise UserError(
            f"trainer.devices and trainer.num_nodes ask for {wanted} in all, but {starter} started {started}: "
            "there must be one process for each device"
        )
