"""The executor that runs a job in forked processes."""

import errno
import multiprocessing.synchronize
import os

from geoload.executors.processes import ForkExecutor


def test_job_runs_without_dev_shm(monkeypatch):
    def refuse_semaphore(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(multiprocessing.synchronize.SemLock, "__init__", refuse_semaphore)
    assert sorted(ForkExecutor(2).run_job(sum, [3, 1, 2])) == [1, 2, 3]
