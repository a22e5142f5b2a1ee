"""What a long-lived server meets. A scenario that forks, caps memory or takes a signal has a process of its own."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import fractile
import numpy as np
import pytest
from endless import counting_loop, loop_feeds
from models import TARGETS, model, node, normal
from networks import residual_network

GIGABYTE = 2**30
TERABYTE_SHAPE = np.array([2**19, 2**19])  # Of float32.
CHILD_SECONDS = 60


def in_new_process(scenario, *arguments):
    program = f"from {Path(__file__).stem} import *; {scenario.__name__}(*{arguments!r})"
    words = [sys.executable, "-c", program]
    folders = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    done = subprocess.run(words, env=os.environ | {"PYTHONPATH": folders}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@contextmanager
def memory_cap(further_bytes):
    """Lets the address space grow by no more than this."""
    mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + further_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def status_of_fork(work):
    """0 if the child finishes its work, 1 if that raises, and minus SIGALRM if it hangs."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.alarm(CHILD_SECONDS)
        work()
        os._exit(0)
    finally:
        os._exit(1)


def fork_and_run(busy_threads, forks):
    serialised, done = residual_network(), threading.Event()
    session = fractile.Session(serialised, threads=2)
    old, new = ({"x": normal(1, 3, size, size)} for size in (32, 33))
    expected = [fractile.Session(serialised, threads=2).run(feeds)["y"] for feeds in (old, new)]
    session.run(old)

    def keep_busy(seed):
        # New shapes and trims keep the session's locks in use.
        sizes = np.random.default_rng(seed)
        while not done.is_set():
            session.run({"x": np.zeros((1, 3, *sizes.integers(2, 32, 2)), np.float32)})
            session.trim()

    def check():
        for each in (session, fractile.Session(serialised, threads=2)):
            np.testing.assert_allclose([each.run(feeds)["y"] for feeds in (old, new)], expected, 1e-4, 1e-5)

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_busy, seed) for seed in range(busy_threads)]
        try:
            for _ in range(forks):
                assert (status := status_of_fork(check)) == 0, status
        finally:
            done.set()
    assert [thread.exception() for thread in busy] == [None] * busy_threads
    check()


@pytest.mark.parametrize(("busy_threads", "forks"), [(0, 2), (3, 30)])
def test_a_session_works_in_a_child_after_fork(busy_threads, forks):
    in_new_process(fork_and_run, busy_threads, forks)


def run_out_of_memory(target, output):
    """The table is too large as an output, and as an intermediate of the sums."""
    nodes = [node("MatMul", "column row", "table"), node("MatMul", "table column", "sums")]
    inputs = {"column": (np.float32, ["n", 1]), "row": (np.float32, [1, "n"])}
    session = fractile.Session(model(nodes, inputs, output), target=target)

    def run(n):
        return session.run({"column": np.ones((n, 1), np.float32), "row": np.ones((1, n), np.float32)})[output]

    with memory_cap(GIGABYTE // 2):
        for n in (3, 5, 3):
            with pytest.raises(fractile.Error) as caught:
                run(20_000)
            assert caught.value.kind == "out_of_memory", caught.value
            np.testing.assert_array_equal(run(n), np.ones((n, n)) if output == "table" else np.full((n, 1), n))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("output", ["table", "sums"])
def test_running_out_of_memory_is_an_error_and_the_session_goes_on(target, output):
    in_new_process(run_out_of_memory, target, output)


def ask_for_a_terabyte():
    zero, one = np.float32(0), np.float32(1)
    models = [
        model([node("ConstantOfShape", "s", "y")], {}, "y", {"s": TERABYTE_SHAPE}),
        model([node("Expand", "x s", "y")], {}, "y", {"x": one, "s": TERABYTE_SHAPE}),
        model([node("Tile", "x s", "y")], {}, "y", {"x": [[one]], "s": TERABYTE_SHAPE}),
        model([node("Range", "a b c", "y")], {}, "y", {"a": zero, "b": np.float32(2**38), "c": one}),
        model([node("RandomNormal", "", "y", shape=TERABYTE_SHAPE)], {}, "y"),
        model([node("ConstantOfShape", "s", "x"), node("NonZero", "x", "y")], {}, "y", {"s": TERABYTE_SHAPE}),
    ]
    with memory_cap(GIGABYTE):
        for serialised in models:
            assert len(serialised) <= 200
            with pytest.raises(fractile.Error) as caught:
                fractile.Session(serialised).run({})
            assert caught.value.kind in ("out_of_memory", "unsupported"), caught.value


def test_a_tiny_model_that_asks_for_a_terabyte_is_refused():
    in_new_process(ask_for_a_terabyte)


def interrupt_a_loop():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    session = fractile.Session(counting_loop())
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        session.run(loop_feeds())
    assert session.run(loop_feeds(3))["y"] == 3


def test_ctrl_c_stops_an_endless_loop():
    in_new_process(interrupt_a_loop)


def cancel_loops():
    session = fractile.Session(counting_loop())
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(session.run, loop_feeds()) for _ in range(2)]
        while wait(runs, timeout=0.05).not_done:
            session.cancel()
    assert [run.exception().kind for run in runs] == ["cancelled"] * 2
    assert session.run(loop_feeds(3))["y"] == 3


def test_cancel_stops_the_endless_loops_of_all_threads():
    in_new_process(cancel_loops)


def long_chain(target):
    """Minutes of work, in one segment."""
    nodes = [node("MatMul", f"x{i} w", f"x{i + 1}") for i in range(3000)]
    x = np.zeros((4096 if target == "cpu" else 256, 1024), np.float32)
    serialised = model(nodes, {"x0": (np.float32, ["rows", 1024])}, "x3000", {"w": normal(1024, 1024)})
    return fractile.Session(serialised, target=target, threads=1), {"x0": x}


def stop_a_chain(target):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    session, feeds = long_chain(target)
    signal.alarm(CHILD_SECONDS)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        session.run(feeds)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        fractile.compare(session, {"x0": feeds["x0"][:64]})
    answers = iter([False, False, True])
    with pytest.raises(fractile.Error, match="cancelled"):
        session.run(feeds, is_cancelled=lambda: next(answers))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(session.run, feeds)
        while wait([run], timeout=0.3).not_done:
            session.cancel()
    assert run.exception().kind == "cancelled"
    assert session.run({"x0": feeds["x0"][:0]})["x3000"].shape == (0, 1024)


@pytest.mark.parametrize("target", ["cpu", "ascend-sim"])
def test_a_model_without_control_flow_can_be_stopped(target):
    in_new_process(stop_a_chain, target)


class SlowToFinalize:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)


def exit_beside_daemons(call):
    serialised, feeds = residual_network(), {"x": normal(1, 3, 32, 32)}
    session, loop = fractile.Session(serialised), fractile.Session(counting_loop())
    work = {
        "run": lambda: session.run(feeds),
        "endless": lambda: loop.run(loop_feeds()),
        "callback": lambda: loop.run(loop_feeds(), is_cancelled=lambda: time.sleep(0.4)),
        "load": lambda: fractile.Session(serialised),
        "compare": lambda: fractile.compare(session, feeds),
        "explain": session.explain,
    }[call]

    def repeat():
        while True:
            work()

    for _ in range(2):
        threading.Thread(target=repeat, daemon=True).start()
    time.sleep(0.2)
    sys.modules["__main__"].kept = SlowToFinalize()  # The threads then ask for the GIL while Python finalizes.


@pytest.mark.parametrize("call", ["run", "endless", "callback", "load", "compare", "explain"])
def test_python_exits_cleanly_while_daemon_threads_work(call):
    in_new_process(exit_beside_daemons, call)
