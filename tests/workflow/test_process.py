"""Threads, workers and folders that are not as we would like them."""

import os
import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ltsurv as lt
from ltsurv.workflow import parallel


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_fits_that_overlap_on_threads_leave_blas_as_it_was():
    entered, may_leave = threading.Event(), threading.Event()

    def later():
        with parallel.one_blas_thread():
            entered.set()
            may_leave.wait()

    with threadpool_limits(2, "blas"):
        before, thread = blas_threads(), threading.Thread(target=later)
        with parallel.one_blas_thread():
            thread.start()
            entered.wait()
            during = blas_threads()
        may_leave.set()
        thread.join()
        assert blas_threads() == before
    assert 1 in during


@pytest.mark.parametrize("wrapped", [False, True])
def test_work_runs_here_when_a_dask_cluster_has_no_worker(wrapped, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(parallel, "_WORKER_PATIENCE", 0.1)
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        executor = client.get_executor() if wrapped else client
        with pytest.warns(lt.ReliabilityWarning, match="no worker"):
            assert parallel.on_executor(abs, [-1, -2, 3], executor, "Working") == [1, 2, 3]


def test_a_home_that_cannot_be_written_works_or_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder under a file.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTENSOR", "XDG"))}
    code = (
        "import ltsurv as lt\n"
        "lt.fit(lt.paper.model('ltw'), method='nuts')\n"
        "print('sampled')\n"
        "lt.fit(lt.regression(lt.datasets.veteran(), time='time', event='status', family='gamma'))"
    )
    environment = kept | {"HOME": str(tmp_path / "file" / "home")}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert run.stdout.strip() == "sampled", run.stderr
    assert "set PYTENSOR_FLAGS=base_compiledir=" in run.stderr.splitlines()[-1]
