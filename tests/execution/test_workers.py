import pickle
import shutil
import subprocess
import sys

import distributed
import pandas as pd
import psutil
import pytest

import choicec
from choicec.dsl.registry.settings import Sampling
from choicec.execution import dask_executor, job_runner, optional_dependencies
from choicec.execution.checkpoints import CheckpointStore
from choicec.execution.jobs import Job, run_serialized_job
from tests import gallery, samples
from tests.scale.splits import QUICK, SPLIT, assert_identical, fit_split
from tests.support import compile_text, fit_quietly, fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


@pytest.fixture(scope="module")
def expected():
    return fit_split(workers=1)


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory, expected):
    """A client of a scheduler with two workers, each in a process of its own."""
    directory, processes = tmp_path_factory.mktemp("dask"), []

    def start(program, *options):
        command = [sys.executable, "-m", f"distributed.cli.{program}", *LOOPBACK, *options]
        command += ["--scheduler-file", directory / "scheduler.json"]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    try:
        start("dask_scheduler", "--port", "0")
        for name in "ab":
            start("dask_worker", "--no-nanny", "--nthreads", "1", "--name", name)
        with distributed.Client(
            scheduler_file=str(directory / "scheduler.json"), set_as_default=False
        ) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, dict(zip("ab", processes[1:], strict=True))
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_killed_worker_does_not_change_results(dask_cluster, expected, tmp_path, monkeypatch):
    (client, processes), save, killed = dask_cluster, CheckpointStore.save_result, []

    def save_and_kill(*arguments):
        save(*arguments)
        busy = [address for address, tasks in client.processing().items() if tasks]
        if busy and not killed:
            killed.append(processes[client.scheduler_info()["workers"][busy[0]]["name"]])
            killed[0].kill()

    monkeypatch.setattr(CheckpointStore, "save_result", save_and_kill)
    assert_identical(fit_split(client=client, checkpoint=tmp_path), expected)
    assert killed[0].wait() != 0 and len(client.nthreads()) == 1
    assert len(list(tmp_path.glob("*.npz"))) == 12


def test_a_sweep_and_its_folds_run_on_a_scheduler(dask_cluster, tmp_path, run, monkeypatch):
    frame, spec = samples.simulate_panel(groups=4), tmp_path / "shops.choice"
    frame.loc[0, ["x", "y"]] = 6, -9
    frame.to_csv(tmp_path / "shops.csv")
    spec.write_text('data "shops.csv"\ny ~ x + shop\n')
    command = ("compare", spec, "--pooling", "x by shop", "--method", "laplace", "--seed", 1)
    local = run(*command, "--draws", 200, "--format", "json")
    monkeypatch.setattr(Job, "run_fit", lambda *_: pytest.fail("a job ran outside the cluster"))
    address = dask_cluster[0].scheduler.address
    remote = run(*command, "--draws", 200, "--format", "json", "--scheduler", address)
    assert remote.stdout == local.stdout and "k-fold" in remote.stdout


def test_scheduler_disconnect_raises_and_preserves_checkpoints(dask_cluster, tmp_path, monkeypatch):
    client = distributed.Client(dask_cluster[0].scheduler.address, set_as_default=False)
    save = CheckpointStore.save_result
    monkeypatch.setattr(
        CheckpointStore, "save_result", lambda *arguments: (save(*arguments), client.close())
    )
    with pytest.raises(choicec.SpecError, match="connection to the scheduler was lost"):
        fit_split(client=client, checkpoint=tmp_path)
    assert 0 < len(list(tmp_path.glob("*.npz"))) < 12


@pytest.mark.slow
def test_local_workers_bind_loopback_restart_and_terminate(expected, tmp_path, monkeypatch):
    current_process, save, listening, started = (
        psutil.Process(),
        CheckpointStore.save_result,
        set(),
        [],
    )
    others = current_process.children()

    def save_and_kill_workers(*arguments):
        save(*arguments)
        worker_processes = [child for child in current_process.children() if child not in others]
        if worker_processes and not started:
            sockets = [
                s
                for process in (current_process, *worker_processes)
                for s in process.net_connections()
            ]
            listening.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)
            for process in worker_processes:
                started.append(process)
                process.kill()

    monkeypatch.setattr(CheckpointStore, "save_result", save_and_kill_workers)
    assert_identical(fit_split(workers=2, checkpoint=tmp_path), expected)
    assert listening == {"127.0.0.1"} and len(started) == 2
    assert set(current_process.children()) == set(others)


def test_a_script_needs_no_main_guard(tmp_path):
    samples.simulate_panel(groups=3).to_csv(tmp_path / "shops.csv")
    (tmp_path / "script.py").write_text(
        "import choicec\nprint('started')\n"
        "model = choicec.compile(choicec.parse('split by shop\\ny ~ x'), 'shops.csv')\n"
        "print(*model.fit('mle', workers=2))\n"
    )
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert (process.stdout, process.stderr) == ("started\ns00 s01 s02\n", "")


def test_serialized_job_contains_only_group_rows():
    def serialize_job(groups):
        model = compile_text(SPLIT, samples.simulate_panel(groups=groups))
        return Job(
            model.groups["s01"]._get_single_lowered(), "mle", Sampling()
        ).serialize_with_data()

    design = pickle.loads(serialize_job(3))[0]
    assert len(design.scope.rows.table) + len(design.holdout.scope.rows.table) == 20
    # The other 57 groups have 1,140 rows, and add only their names.
    assert len(serialize_job(60)) - len(serialize_job(3)) < 1140


@pytest.fixture
def shops(tmp_path):
    samples.simulate_panel().to_parquet(tmp_path / "shops", partition_cols=["shop"], index=False)
    return tmp_path / "shops"


def test_workers_read_parquet_partitions(dask_cluster, expected, shops, monkeypatch):
    monkeypatch.setattr(Job, "serialize_with_data", lambda _: pytest.fail("rows were sent"))
    assert_identical(fit_split(data=shops, client=dask_cluster[0]), expected)


def test_worker_reads_only_its_partition(shops):
    job = Job(
        compile_text(SPLIT, shops).groups["s01"]._get_single_lowered(), "mle", Sampling(seed=1)
    )
    payload = job.serialize_with_reference()
    for file in shops.glob("shop=s0[2-9]/*"):
        file.write_text("not Parquet")
    assert (
        run_serialized_job(payload, choicec.__version__, None).draws == job.run_fit(print).draws
    ).all()


def test_rows_are_sent_when_partitions_are_modified_or_deleted(dask_cluster, expected, shops):
    model = compile_text(SPLIT, shops)
    shutil.rmtree(shops / "shop=s03")
    changed = next(shops.glob("shop=s05/*"))
    pd.read_parquet(changed, partitioning=None).assign(y=1.5).to_parquet(changed)
    assert_identical(fit_quietly(model, **QUICK, client=dask_cluster[0]), expected)


def test_partition_value_is_read_as_text(tmp_path):
    frame = samples.simulate_panel(groups=2).replace({"shop": {"s00": "007", "s01": "7"}})
    frame.to_parquet(tmp_path / "shops.parquet", partition_cols=["shop"])
    assert list(fit_spec("split by shop\ny ~ x", tmp_path / "shops.parquet")) == ["007", "7"]


@pytest.mark.parametrize("name", ["learned", "held-out weeks", "instrument", "segments"])
def test_serialized_job_gives_same_result(name):
    job = Job(
        compile_text(*gallery.get_example(name))._get_single_lowered(),
        "laplace",
        Sampling(seed=1, draws=10),
    )
    local, remote = (
        job.try_fit(print),
        run_serialized_job(job.serialize_with_data(), choicec.__version__, None),
    )
    assert (local.draws == remote.draws).all() and local.diagnostics == remote.diagnostics
    assert (local.per_unit, local.robust_errors) == (remote.per_unit, remote.robust_errors)
    assert (
        run_serialized_job(job.serialize_with_data(), "0.0", None).diagnostics[0].code
        == "cluster-failed"
    )


@pytest.mark.parametrize(
    ("times", "left", "cores", "saved"),
    [
        ([(30, 30)], 100, 4, 0),  # The first job may only have been compiling.
        ([(30, 30), (1, 1)], 100, 4, 75),
        ([(30, 30), (1, 4)], 100, 4, 0),  # The chains already fill the cores.
        ([(100, 100)], 2, 8, 100),
        ([(30, 30), (1, 1)], 100, 1, 0),
    ],
)
def test_estimated_parallel_time_saving(times, left, cores, saved):
    assert job_runner.estimate_seconds_saved(times, left, cores) == saved


def test_workers_start_automatically_above_threshold(monkeypatch):
    def raise_interrupted(count):
        raise InterruptedError(count)

    monkeypatch.setattr(dask_executor, "start_local_cluster", raise_interrupted)
    monkeypatch.setattr(job_runner, "count_available_cores", lambda: 3)
    assert len(fit_split(method="mle")) == 12
    monkeypatch.setattr(job_runner, "_MIN_SECONDS_SAVED", 0)
    with pytest.raises(InterruptedError, match="3"):
        fit_split(method="mle")
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda name: None)
    assert isinstance(fit_split(method="mle").summary(), pd.DataFrame)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"workers": 0}, "bad-option"),
        ({"workers": 2, "client": "tcp://127.0.0.1:1"}, "bad-option"),
        ({"client": 8786}, "bad-option"),
        ({"client": "nonsense://"}, "cluster-failed"),
        ({"backend": "cuda"}, "bad-option"),
        ({"backend": "jax", "method": "mle"}, "bad-option"),
        ({"checkpoint": __file__}, "unwritable-file"),
    ],
)
def test_bad_settings_are_refused(settings, code):
    with pytest.raises(choicec.SpecError) as caught:
        fit_split(**settings)
    assert caught.value.diagnostics[0].code == code


@pytest.mark.parametrize(
    ("extra", "settings"), [("dask", {"workers": 2}), ("jax", {"backend": "jax"})]
)
def test_a_missing_extra_is_named(extra, settings, monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda name: None)
    with pytest.raises(choicec.SpecError, match=rf"(?s)missing-extra.*choicec\[{extra}\]"):
        fit_spec("y ~ x", samples.simulate_panel(), "nuts", **settings)
