//! Changes modes, owners, timestamps and extended attributes on behalf of a sandboxed script.
//!
//! Landlock does not govern metadata, and a seccomp filter cannot read a path. Read-only mounts would need a user
//! namespace, which containers and some distributions forbid. So the filter sends these calls to a thread of Weir.
//!
//! Invariant: the kernel never executes the script's own call. The broker checks and changes one open file, so the
//! script cannot substitute another by modifying its memory or a symbolic link.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2},
    io::Errno,
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};

use super::{
    super::sandbox_policy::SandboxPolicy,
    metadata_call::{MetadataCall, MetadataChange},
};

/// Starts a thread that serves the seccomp `listener` until every process that has its filter has exited.
pub(super) fn spawn_metadata_broker(listener: OwnedFd, policy: SandboxPolicy) -> io::Result<()> {
    let serve = move || -> io::Result<()> {
        // The broker must not lend the script `CAP_CHOWN` or `CAP_FOWNER`. `CAP_SYS_PTRACE` only reads its arguments.
        let retained = capabilities(None)?.permitted & (CapabilitySet::DAC_OVERRIDE | CapabilitySet::SYS_PTRACE);
        set_capabilities(
            None,
            CapabilitySets { effective: retained, permitted: retained, inheritable: CapabilitySet::empty() },
        )?;
        while wait_for_notification(&listener)? {
            serve_notification(&listener, &policy);
        }
        Ok(())
    };
    // An error closes `listener`, after which the script's calls fail with `ENOSYS`.
    std::thread::Builder::new().name("metadata-broker".into()).spawn(serve).map(drop)
}

/// Returns false if no process has the filter of `listener` any more.
#[allow(unsafe_code)]
fn wait_for_notification(listener: &OwnedFd) -> io::Result<bool> {
    let mut request = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer refers to one `pollfd`.
    while unsafe { libc::poll(&raw mut request, 1, -1) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(request.revents & libc::POLLHUP == 0)
}

/// Each `ioctl` fails only if a signal has interrupted the caller, which then needs no response.
#[allow(unsafe_code)]
fn serve_notification(listener: &OwnedFd, policy: &SandboxPolicy) {
    let listener = listener.as_raw_fd();
    // SAFETY: `seccomp_notif` consists of integers, and the kernel requires it to be zeroed.
    let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: here and below, the pointer has the type that the request specifies.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification) } < 0 {
        return;
    }
    let call = MetadataCall::decode(&notification);
    // If the caller has died, its thread id may belong to another process, whose arguments `call` would contain.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const notification.id) } < 0 {
        return;
    }
    let error = call.and_then(|call| execute_call(call, policy)).err().map_or(0, |errno| -errno.raw_os_error());
    let response = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags: 0 };
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
}

fn execute_call(MetadataCall { file, change }: MetadataCall, policy: &SandboxPolicy) -> Result<(), Errno> {
    // This link resolves to `file` itself, even if `file` is a symbolic link.
    let link = &format!("/proc/self/fd/{}", file.as_raw_fd());
    if !fs::read_link(link).is_ok_and(|path| is_file_writable(&file, &path, policy)) {
        return Err(Errno::PERM);
    }
    match change {
        MetadataChange::Mode(mode) => rustix::fs::chmod(link, mode),
        MetadataChange::Owner(owner, group) => rustix::fs::chown(link, owner, group),
        MetadataChange::Times(times) => rustix::fs::utimensat(CWD, link, &times, AtFlags::empty()),
        MetadataChange::SetAttribute { name, value, flags } => rustix::fs::setxattr(link, &name, &value, flags),
        MetadataChange::RemoveAttribute { name } => rustix::fs::removexattr(link, &name),
    }
}

/// Returns whether `policy` allows changing the metadata of `file`, for which the kernel reports `path`.
fn is_file_writable(file: &OwnedFd, path: &Path, policy: &SandboxPolicy) -> bool {
    let Ok(status) = fstat(file) else { return false };
    // Write access to a device, such as /dev/null, is access to its data only.
    let is_device =
        matches!(FileType::from_raw_mode(status.st_mode), FileType::CharacterDevice | FileType::BlockDevice);
    // `path` is relative to the root of the mount tree that contains `file`, which the script may have cloned. So it
    // must be resolved again, unless `file` is unlinked, as with `O_TMPFILE`.
    let resolves_to_file = || {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolved = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).and_then(fstat);
        resolved.is_ok_and(|resolved| (resolved.st_dev, resolved.st_ino) == (status.st_dev, status.st_ino))
    };
    !is_device && policy.allows_write(path) && (status.st_nlink == 0 || resolves_to_file())
}
