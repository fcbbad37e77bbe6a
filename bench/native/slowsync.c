// slowsync MILLISECONDS COUNT_FILE COMMAND...: runs COMMAND, delays each fsync and fdatasync of it and its descendants
// by MILLISECONDS, and writes the number of those calls to COUNT_FILE.
//
// The kernel blocks the call (seccomp_unotify(2)), so this works for static binaries and Go, unlike LD_PRELOAD.
// Unlike ptrace, it intercepts no other system call, and syncs on several threads wait concurrently, as on a real disk.
#include "common.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { MAX_PENDING = 4096 };

static int install_sync_filter(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    // Without WAIT_KILLABLE_RECV a signal would restart a blocked call, and the Go runtime sends itself many signals.
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static void delay_syncs(double delay_seconds, int listener, int count_fd) {
    static struct {
        __u64 id;
        double resume_at;
    } pending[MAX_PENDING];
    unsigned long received_count = 0, resumed_count = 0;
    for (;;) {
        for (; resumed_count < received_count && pending[resumed_count % MAX_PENDING].resume_at <= get_time_seconds();
             resumed_count++) {
            struct seccomp_notif_resp response = {.id = pending[resumed_count % MAX_PENDING].id,
                                                  .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
            ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response); // fails only if the caller has been killed
        }
        double remaining_seconds = pending[resumed_count % MAX_PENDING].resume_at - get_time_seconds();
        struct timespec timeout = {0, remaining_seconds > 0 ? remaining_seconds * 1e9 : 0};
        struct pollfd poll_request = {listener, received_count - resumed_count < MAX_PENDING ? POLLIN : 0, 0};
        struct seccomp_notif notification = {0};
        if (ppoll(&poll_request, 1, resumed_count < received_count ? &timeout : NULL, NULL) < 1) continue;
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notification)) continue;
        pending[received_count % MAX_PENDING].id = notification.id;
        pending[received_count++ % MAX_PENDING].resume_at = get_time_seconds() + delay_seconds;
        CHECK(pwrite(count_fd, &received_count, sizeof received_count, 0) == sizeof received_count);
    }
}

int main(int argc, char **argv) {
    double delay_seconds = argc > 3 ? atof(argv[1]) / 1e3 : 0;
    if (!(delay_seconds > 0 && delay_seconds < 1))
        return fputs("usage: slowsync MILLISECONDS COUNT_FILE COMMAND...\n", stderr), 2;
    int count_fd = open(argv[2], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), listener = install_sync_filter();
    CHECK(count_fd >= 0 && listener >= 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) CHECK(!execvp(argv[3], argv + 3));
    CHECK(!prctl(PR_SET_TIMERSLACK, 1));
    delay_syncs(delay_seconds, listener, count_fd);
}
