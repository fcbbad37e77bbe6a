//! Linux: /proc identifies descendants that left their process group, and Landlock and seccomp implement the sandbox.

mod landlock;
mod metadata_broker;
mod metadata_call;
mod mount_namespace;
mod processes;
mod seccomp;

pub(crate) use landlock::spawn_sandboxed;
pub(crate) use mount_namespace::supports_mount_namespace;
pub(crate) use processes::{
    create_anonymous_file, get_current_executable, has_live_processes, read_process_start_time, set_process_name,
    signal_tagged_processes,
};

/// The paths that every sandbox may read.
/// From /proc, only system-wide files are listed: the rest exposes other processes' arguments and environments.
pub(crate) const SYSTEM_PATHS: [&str; 19] = [
    "/bin",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc",
    "/etc/resolv.conf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/meminfo",
    "/proc/stat",
    "/sbin",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/usr",
];
