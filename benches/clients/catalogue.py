"""Every job, in the order of the report."""

from job import Job
from jobs import ansible, az, prometheus, tofu

_TOOLS = [*prometheus.JOBS, *az.JOBS, *tofu.JOBS, *ansible.JOBS]

JOBS: dict[str, Job] = {job.name: job for job in _TOOLS}
