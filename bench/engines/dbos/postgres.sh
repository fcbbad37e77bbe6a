# shellcheck shell=sh
# exec_postgres_program NAME ARGUMENT...: executes NAME from the newest PostgreSQL, which cannot run as root.
exec_postgres_program() {
    program=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)/$1
    shift
    [ "$(id -u)" = 0 ] || exec "$program" "$@"
    chown postgres .
    exec setpriv --reuid=postgres --regid=postgres --clear-groups "$program" "$@"
}
