"""Every job, in the order of the report."""

from job import Job

JOBS: dict[str, Job] = {job.name: job for job in list[Job]()}
