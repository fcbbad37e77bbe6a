"""Code shared by the benchmark parts: paths, command timing, server processes and an HTTP client."""
