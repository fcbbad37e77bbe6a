"""Runs the same workloads on each engine over HTTP. Each directory in engines/ has one engine's `start` script."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness import processes, settings
from harness.load import Endpoint, LoadError, generate_load
from harness.measurement import Measurement
from harness.settings import SYNC_DELAY_MS, scale_duration

PORT = 8080
CLIENT_COUNT = 64
LAUNCH_COUNT = 3
LAUNCH_TIMEOUT_SECONDS = 60
CHAIN_WORKLOADS = ("chain10", "chain10-exec")


class Engine(NamedTuple):
    label: str
    directory: str
    path: str = "/{name}"
    workloads: tuple[str, ...] = (*CHAIN_WORKLOADS, "chain10-http", "fan100")
    env: tuple[tuple[str, str], ...] = ()

    def get_endpoint(self, workload: str) -> Endpoint:
        path = self.path.format(name=workload, identifier=workload.replace("-", "_"))
        return Endpoint(PORT, path, *((100, 100) if workload == "fan100" else (1, 10)))


_RESTATE = Engine("Restate", "restate", "/bench/{identifier}")
ENGINES = {
    "embedded": Engine("Weir", "weir", "/tools/{name}"),
    "restate": _RESTATE,
    "restate-1": _RESTATE._replace(label="Restate, 1 partition", env=(("RESTATE_DEFAULT_NUM_PARTITIONS", "1"),)),
    "dbos": Engine("DBOS", "dbos"),
    "langgraph": Engine("LangGraph", "langgraph"),
    # One fan100 request from every client would take Temporal a minute.
    "temporal": Engine("Temporal", "temporal", workloads=(*CHAIN_WORKLOADS, "chain10-http")),
    "weir-temporal": Engine("Weir on Temporal", "weir-temporal", "/tools/{name}", CHAIN_WORKLOADS),
}


def is_ready(engine: Engine) -> bool:
    with socket.socket() as probe, suppress(LoadError):
        return probe.connect_ex(("127.0.0.1", PORT)) == 0 and bool(generate_load(engine.get_endpoint("chain10"), 1, 0))
    return False


@contextmanager
def launch_engine(engine: Engine, scratch_directory: Path, *wrapper: str | Path) -> Iterator[float]:
    """Launches `engine` on empty storage, and yields the milliseconds until its first correct response."""
    script_directory, existing_pids = settings.BENCH / "engines" / engine.directory, processes.list_descendants()
    with tempfile.TemporaryDirectory(dir=scratch_directory) as data_directory, tempfile.TemporaryFile() as log:
        env = settings.build_environment(Path(data_directory)) | dict(engine.env)
        env |= {"ENGINES": str(script_directory.parent), "CACHE": str(settings.CACHE), "DO_NOT_TRACK": "1"}
        env |= {"WEIR": str(settings.WEIR), "WEIR_TEMPORAL": str(settings.WEIR_TEMPORAL)}
        env |= {"NODE_ENV": "production", "NODE_PATH": str(settings.CACHE / "sdks/node_modules")}

        def spawn_process(*command: str | Path) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                command, cwd=data_directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        try:
            if (script_directory / "prepare").exists() and spawn_process(
                "sh", "-e", script_directory / "prepare"
            ).wait():
                raise RuntimeError(f"the `prepare` script of {engine.label} failed")
            start_time = time.monotonic()
            server = spawn_process(*wrapper, "sh", "-e", script_directory / "start")
            while not is_ready(engine):
                elapsed_seconds = time.monotonic() - start_time
                if server.poll() is not None or elapsed_seconds > LAUNCH_TIMEOUT_SECONDS:
                    raise RuntimeError(f"{engine.label} exited or timed out before its first correct response")
                time.sleep(min(0.01, elapsed_seconds / 20))
            yield (time.monotonic() - start_time) * 1e3
        except Exception:
            log.seek(0)
            sys.stderr.write(log.read()[-3000:].decode(errors="replace"))
            raise
        finally:
            processes.terminate_descendants(existing_pids)


def measure_engine(engine: Engine, scratch_directory: Path) -> Iterator[Measurement]:
    def build_measurement(row: str, value: float, unit: str) -> Measurement:
        return Measurement("engines", row, engine.label, value, unit)

    launch_times_ms, memory_samples_mib = [], []
    for _ in range(settings.scale_count(LAUNCH_COUNT) - 1):
        with launch_engine(engine, scratch_directory) as launch_ms:
            launch_times_ms.append(launch_ms)
    with processes.start_service() as service, launch_engine(engine, scratch_directory) as launch_ms:

        def sample_peak_mib(generator_pid: int = 0) -> float:
            memory_samples_mib.append(
                processes.read_resident_mib(processes.list_descendants() - {service.pid, generator_pid})
            )
            return max(memory_samples_mib)

        yield build_measurement("Launch to first reply", statistics.median([*launch_times_ms, launch_ms]), "ms")
        time.sleep(scale_duration(1))
        yield build_measurement("Memory, idle", sample_peak_mib(), "MiB")
        for workload in engine.workloads:
            endpoint = engine.get_endpoint(workload)
            generate_load(endpoint, 8, scale_duration(2.5 if workload == "chain10" else 1))
            load = generate_load(endpoint, CLIENT_COUNT, scale_duration(3), on_poll=sample_peak_mib)
            if workload == "chain10":
                yield build_measurement("Memory, under chain10", sample_peak_mib(), "MiB")
            yield build_measurement(f"{workload}, {CLIENT_COUNT} clients", load.runs_per_second, "runs/s")
            if workload != "fan100":
                yield build_measurement(
                    f"{workload}, 1 client", generate_load(endpoint, 1, scale_duration(1.5)).median_ms, "ms"
                )


def measure_with_sync_delay(engine: Engine, scratch_directory: Path) -> Iterator[Measurement]:
    def build_measurement(row: str, value: float, unit: str) -> Measurement:
        return Measurement("slow", row, engine.label, value, unit)

    def read_sync_count() -> int:
        return int.from_bytes((scratch_directory / "syncs").read_bytes(), sys.byteorder)

    with launch_engine(
        engine, scratch_directory, settings.get_tool_path("slowsync"), str(SYNC_DELAY_MS), scratch_directory / "syncs"
    ):
        generate_load(engine.get_endpoint("chain10"), 8, scale_duration(1.5))
        for workload in CHAIN_WORKLOADS:
            endpoint = engine.get_endpoint(workload)
            yield build_measurement(
                f"{workload}, {CLIENT_COUNT} clients",
                generate_load(endpoint, CLIENT_COUNT, scale_duration(2)).runs_per_second,
                "runs/s",
            )
            initial_sync_count = read_sync_count()
            single_client_load = generate_load(endpoint, 1, scale_duration(1))
            syncs_per_step = (read_sync_count() - initial_sync_count) / single_client_load.run_count / 10
            # Results are comparable only if the engine's syncs are delayed and the engine waits for them.
            min_syncs_per_run = 10 if workload == "chain10-exec" else 1
            if (
                syncs_per_step * 10 < min_syncs_per_run
                or single_client_load.median_ms < min_syncs_per_run * SYNC_DELAY_MS
            ):
                raise RuntimeError(
                    f"the sync delay had no effect: {syncs_per_step} syncs per step, {single_client_load.median_ms} ms"
                )
            yield build_measurement(f"{workload}, 1 client", single_client_load.median_ms, "ms")
            yield build_measurement(f"{workload}, syncs for each step", syncs_per_step, "")
