// Measures one synced write in the current directory, and one process spawn. Prints the two medians in milliseconds.
#include "common.h"

#include <spawn.h>
#include <sys/wait.h>

enum { SAMPLE_COUNT = 1000, RECORD_BYTES = 256 };
static int file_fd;

static void append_record(void) {
    static const char record[RECORD_BYTES] = "x";
    CHECK(write(file_fd, record, RECORD_BYTES) == RECORD_BYTES && !fdatasync(file_fd));
}

static void spawn_child(void) {
    pid_t pid;
    int status;
    CHECK(!posix_spawn(&pid, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, (char *[]){NULL}));
    CHECK(waitpid(pid, &status, 0) == pid && !status);
}

static void print_median_ms(void (*operation)(void)) {
    double durations[SAMPLE_COUNT];
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        double start = get_time_seconds();
        operation();
        durations[i] = get_time_seconds() - start;
    }
    qsort(durations, SAMPLE_COUNT, sizeof *durations, compare_doubles);
    printf("%f\n", durations[SAMPLE_COUNT / 2] * 1e3);
}

int main(void) {
    char path[] = "baselines-XXXXXX";
    CHECK((file_fd = mkstemp(path)) >= 0 && !unlink(path));
    print_median_ms(append_record);
    print_median_ms(spawn_child);
}
