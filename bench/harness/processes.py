"""The processes that a part has started. A part is PID 1 of its namespace, so orphans are reparented to it."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .settings import SERVICE_PORT, get_tool_path


def _read_stat_fields(pid: int) -> list[str]:
    """Returns the fields of proc_pid_stat(5), starting at the third."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def list_descendants() -> set[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, IndexError):
            children.setdefault(int(_read_stat_fields(pid)[1]), []).append(pid)
    pids = children.pop(os.getpid(), [])
    for pid in pids:
        pids += children.pop(pid, [])
    return set(pids)


def read_resident_mib(pids: Iterable[int]) -> float:
    page_count = 0
    for pid in pids:
        with suppress(OSError):
            page_count += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 2**20


def read_cpu_ms(pid: int) -> float:
    return sum(map(int, _read_stat_fields(pid)[11:13])) * 1e3 / os.sysconf("SC_CLK_TCK")


def terminate_descendants(excluded_pids: set[int]) -> None:
    """Sends SIGTERM for 0.5 s before SIGKILL, so that PostgreSQL frees its shared memory."""
    sigkill_deadline = time.monotonic() + 0.5
    while remaining_pids := list_descendants() - excluded_pids:
        for pid in remaining_pids:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < sigkill_deadline else signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.02)


@contextmanager
def start_service() -> Iterator["subprocess.Popen[bytes]"]:
    """Starts the HTTP service that steps call, and kills it on exit."""
    with subprocess.Popen([get_tool_path("service"), str(SERVICE_PORT)], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the service did not start"
            yield process
        finally:
            process.kill()
