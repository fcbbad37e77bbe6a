"""Paths and workload sizes. `run` passes them to each part in environment variables."""

import os
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("BENCH_CACHE") or _USER_CACHE / "workflow-peers").resolve()
WEIR = Path(os.environ.get("WEIR") or ROOT / "target/release/weir").resolve()
WEIR_TEMPORAL = Path(_temporal_binary).resolve() if (_temporal_binary := os.environ.get("WEIR_TEMPORAL")) else None
IS_QUICK = "BENCH_QUICK" in os.environ

TOKEN = "benchmark-token-0123456789abcdef"
SERVICE_PORT = 9090
SERVICE_URL = f"http://127.0.0.1:{SERVICE_PORT}/"
SYNC_DELAY_MS = 2


def get_tool_path(name: str) -> Path:
    """Returns the path of the program compiled from native/`name`.c."""
    return CACHE / "bin" / name


def scale_count(count: int) -> int:
    return max(1, count // 20) if IS_QUICK else count


def scale_duration(duration: float) -> float:
    return duration / 10 if IS_QUICK else duration


def build_environment(directory: Path) -> dict[str, str]:
    """Returns a measured program's entire environment, which excludes the user's proxies, keys and settings."""
    return {"PATH": f"{directory}/bin:{CACHE}/conda/bin:/usr/bin:/bin", "HOME": str(directory), "WEIR_TOKEN": TOKEN}
