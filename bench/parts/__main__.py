"""`python -m parts NAME SCRATCH`: prints one part's measurements as JSON Lines. `run` starts it in new namespaces."""

import json
import resource
import socket
import subprocess
import sys
from pathlib import Path

from . import PARTS

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("a part must run in its own network namespace; use bench/run")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
_, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
for measurement in PARTS[sys.argv[1]](Path(sys.argv[2])):
    print(json.dumps(measurement._replace(value=float(f"{measurement.value:.4g}"))), flush=True)
