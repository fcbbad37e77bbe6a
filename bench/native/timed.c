// timed REPORT COMMAND...: runs COMMAND, and writes its duration in ms and its peak RSS in KiB to the file REPORT.
// A child's peak RSS starts at its parent's RSS, so the parent must be a minimal program.
#include "common.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: timed REPORT COMMAND...\n", stderr), 2;
    pid_t pid;
    int status;
    struct rusage usage;
    double start = get_time_seconds();
    CHECK(!posix_spawnp(&pid, argv[2], NULL, NULL, argv + 2, environ));
    CHECK(wait4(pid, &status, 0, &usage) == pid);
    double elapsed_seconds = get_time_seconds() - start;
    FILE *report = fopen(argv[1], "w");
    CHECK(report && fprintf(report, "%f %ld\n", elapsed_seconds * 1e3, usage.ru_maxrss) > 0 && !fclose(report));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
