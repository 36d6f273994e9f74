"""Every job, in the order of the report."""

from job import Job
from jobs import (
    ansible,
    az,
    cluster_autoscaler,
    controller_manager,
    disk_driver,
    installation,
    prometheus,
    tofu,
    young_nodes,
)

_TOOLS = [prometheus, az, tofu, ansible]
_CONTROLLERS = [controller_manager, young_nodes, disk_driver, cluster_autoscaler, installation]

JOBS: dict[str, Job] = {job.name: job for module in _TOOLS + _CONTROLLERS for job in module.JOBS}
