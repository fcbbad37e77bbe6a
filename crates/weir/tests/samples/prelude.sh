# shellcheck shell=bash
# Sourced by each `make` script, whose usage is `make WEIR NAME`: the binary WEIR writes a sample to the new directory
# NAME beside the script. An existing sample is never edited.

# A run records absolute paths, so the script works in a private mount whose path is the same on every machine. The
# private network namespace has only loopback, and the private PID namespace kills leftover processes.
[ -n "${IS_UNSHARED-}" ] || IS_UNSHARED=1 exec unshare --map-root-user --mount --net --pid --fork --mount-proc "$0" "$@"
ip link set lo up

weir=$(realpath "$1")
sample=$(realpath "$(dirname "$0")")/$2
work=/mnt
mkdir "$sample"
mount -t tmpfs sample "$work"
cd "$work" || exit
export HOME=$work USER=sample WEIR_HOME=$work/state WEIR_REGISTRY=$work/registry WEIR_CATALOG=$work/registry

# Runs Weir in the root directory: a run records its working directory, and every machine has that one.
run_weir() { env -C / "$weir" "$@"; }

# usage: expect_exit_code CODE COMMAND...
expect_exit_code() {
    local actual=0
    "${@:2}" || actual=$?
    [ "$actual" = "$1" ] || { echo "expected exit code $1, not $actual: ${*:2}" >&2 && exit 1; }
}

get_newest_run() { run_weir runs --format json | jq -r '.[0].run_id'; }

save_state() {
    "$weir" backup "$sample/state"
    rm "$sample/state/.gitignore"
}
