//! Decodes a system call that changes a file's metadata from the calling thread's registers and memory.

use std::{
    ffi::CString,
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use rustix::{
    fs::{CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags, openat},
    io::{Errno, Result},
};

/// The kernel's `PATH_MAX`, `XATTR_NAME_MAX` and `XATTR_SIZE_MAX`. The first two include the NUL terminator.
const MAX_PATH_BYTES: usize = 4_096;
const MAX_ATTRIBUTE_NAME_BYTES: usize = 256;
const MAX_ATTRIBUTE_VALUE_BYTES: u64 = 65_536;

/// `fchmodat2`, whose number is the same on every architecture.
const SYS_FCHMODAT2: i64 = 452;

/// How a system call's leading arguments identify its file.
#[derive(Clone, Copy)]
enum TargetSyntax {
    Descriptor,
    Path,
    /// A path whose last component is not followed if it is a symbolic link.
    LinkPath,
    /// A directory's descriptor and a path, and `AT_*` flags in the argument at `flags_index`.
    PathAt {
        flags_index: Option<usize>,
    },
}

/// The meaning of a system call's remaining arguments.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum ChangeSyntax {
    Mode,
    Owner,
    /// The types of a pair of timestamps: `utimbuf`, `timeval[2]` and `timespec[2]`.
    Utimbuf,
    Timevals,
    Timespecs,
    SetAttribute,
    RemoveAttribute,
}

const SIGNATURES: &[(i64, TargetSyntax, ChangeSyntax)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, TargetSyntax::Path, ChangeSyntax::Mode),
    (libc::SYS_fchmod, TargetSyntax::Descriptor, ChangeSyntax::Mode),
    (libc::SYS_fchmodat, TargetSyntax::PathAt { flags_index: None }, ChangeSyntax::Mode),
    (SYS_FCHMODAT2, TargetSyntax::PathAt { flags_index: Some(3) }, ChangeSyntax::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, TargetSyntax::Path, ChangeSyntax::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, TargetSyntax::LinkPath, ChangeSyntax::Owner),
    (libc::SYS_fchown, TargetSyntax::Descriptor, ChangeSyntax::Owner),
    (libc::SYS_fchownat, TargetSyntax::PathAt { flags_index: Some(4) }, ChangeSyntax::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, TargetSyntax::Path, ChangeSyntax::Utimbuf),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, TargetSyntax::Path, ChangeSyntax::Timevals),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, TargetSyntax::PathAt { flags_index: None }, ChangeSyntax::Timevals),
    (libc::SYS_utimensat, TargetSyntax::PathAt { flags_index: Some(3) }, ChangeSyntax::Timespecs),
    (libc::SYS_setxattr, TargetSyntax::Path, ChangeSyntax::SetAttribute),
    (libc::SYS_lsetxattr, TargetSyntax::LinkPath, ChangeSyntax::SetAttribute),
    (libc::SYS_fsetxattr, TargetSyntax::Descriptor, ChangeSyntax::SetAttribute),
    (libc::SYS_removexattr, TargetSyntax::Path, ChangeSyntax::RemoveAttribute),
    (libc::SYS_lremovexattr, TargetSyntax::LinkPath, ChangeSyntax::RemoveAttribute),
    (libc::SYS_fremovexattr, TargetSyntax::Descriptor, ChangeSyntax::RemoveAttribute),
];

/// Returns the numbers of the system calls that [`MetadataCall::decode`] supports.
pub(super) fn iter_metadata_syscalls() -> impl Iterator<Item = i64> {
    SIGNATURES.iter().map(|(number, ..)| *number)
}

pub(super) enum MetadataChange {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
    SetAttribute { name: CString, value: Vec<u8>, flags: XattrFlags },
    RemoveAttribute { name: CString },
}

/// A copy of a call's arguments, which the caller can no longer modify.
pub(super) struct MetadataCall {
    /// Opened with `O_PATH`.
    pub file: OwnedFd,
    pub change: MetadataChange,
}

impl MetadataCall {
    /// An error is the `errno` for the caller.
    pub(super) fn decode(notification: &libc::seccomp_notif) -> Result<Self> {
        let libc::seccomp_data { nr: number, args: arguments, .. } = notification.data;
        let signature = SIGNATURES.iter().find(|(candidate, ..)| *candidate == i64::from(number));
        let (_, target_syntax, change_syntax) = *signature.ok_or(Errno::NOSYS)?;
        let caller = CallerThread { id: notification.pid };
        let descriptor = arguments[0] as i32;
        let file = match target_syntax {
            TargetSyntax::Descriptor => caller.open_descriptor(descriptor)?,
            TargetSyntax::Path => caller.open_path(libc::AT_FDCWD, arguments[0], 0)?,
            TargetSyntax::LinkPath => caller.open_path(libc::AT_FDCWD, arguments[0], libc::AT_SYMLINK_NOFOLLOW)?,
            // `futimens` is `utimensat` with a null path.
            TargetSyntax::PathAt { .. } if arguments[1] == 0 => caller.open_descriptor(descriptor)?,
            TargetSyntax::PathAt { flags_index } => {
                caller.open_path(descriptor, arguments[1], flags_index.map_or(0, |index| arguments[index] as i32))?
            }
        };
        let target_argument_count = if matches!(target_syntax, TargetSyntax::PathAt { .. }) { 2 } else { 1 };
        Ok(Self { file, change: caller.read_change(change_syntax, &arguments[target_argument_count..])? })
    }
}

struct CallerThread {
    id: u32,
}

impl CallerThread {
    fn read_change(&self, syntax: ChangeSyntax, arguments: &[u64]) -> Result<MetadataChange> {
        // An id of -1 leaves the owner or the group unchanged.
        let decode_id = |argument: u64| Some(argument as u32).filter(|id| *id != u32::MAX);
        let build_times = |times: [(i64, i64); 2]| {
            let [last_access, last_modification] = times.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
            MetadataChange::Times(Timestamps { last_access, last_modification })
        };
        Ok(match syntax {
            ChangeSyntax::Mode => MetadataChange::Mode(Mode::from_raw_mode(arguments[0] as u32)),
            ChangeSyntax::Owner => MetadataChange::Owner(
                decode_id(arguments[0]).map(Uid::from_raw),
                decode_id(arguments[1]).map(Gid::from_raw),
            ),
            ChangeSyntax::Utimbuf | ChangeSyntax::Timevals | ChangeSyntax::Timespecs if arguments[0] == 0 => {
                build_times([(0, UTIME_NOW); 2])
            }
            ChangeSyntax::Utimbuf => build_times(self.read_integers(arguments[0])?.map(|seconds| (seconds, 0))),
            ChangeSyntax::Timevals | ChangeSyntax::Timespecs => {
                let unit_ns = if matches!(syntax, ChangeSyntax::Timevals) { 1_000 } else { 1 };
                let fields = self.read_integers::<4>(arguments[0])?;
                build_times([0, 2].map(|index| (fields[index], fields[index + 1].saturating_mul(unit_ns))))
            }
            ChangeSyntax::SetAttribute if arguments[2] > MAX_ATTRIBUTE_VALUE_BYTES => return Err(Errno::TOOBIG),
            ChangeSyntax::SetAttribute => MetadataChange::SetAttribute {
                name: self.read_string(arguments[0], MAX_ATTRIBUTE_NAME_BYTES)?,
                value: self.read_bytes(arguments[1], arguments[2] as usize)?,
                flags: XattrFlags::from_bits_retain(arguments[3] as u32),
            },
            ChangeSyntax::RemoveAttribute => {
                MetadataChange::RemoveAttribute { name: self.read_string(arguments[0], MAX_ATTRIBUTE_NAME_BYTES)? }
            }
        })
    }

    fn open_descriptor(&self, descriptor: i32) -> Result<OwnedFd> {
        let link = if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
        openat(CWD, format!("/proc/{}/{link}", self.id), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    /// Opens the path at `path_address`, relative to the descriptor `directory`. `flags` are `AT_*` flags.
    fn open_path(&self, directory: i32, path_address: u64, flags: i32) -> Result<OwnedFd> {
        if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno::INVAL);
        }
        let path = self.read_string(path_address, MAX_PATH_BYTES)?.into_bytes();
        if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return self.open_descriptor(directory);
        }
        let mut open_flags = OFlags::PATH | OFlags::CLOEXEC;
        open_flags.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        // glibc implements `lchmod` with such a path, which would otherwise refer to one of Weir's descriptors.
        let descriptor_prefixes = ["/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"];
        match descriptor_prefixes.iter().find_map(|prefix| path.strip_prefix(prefix.as_bytes())) {
            Some(suffix) => {
                let path = [format!("/proc/{}/fd/", self.id).as_bytes(), suffix].concat();
                openat(CWD, path, open_flags, Mode::empty())
            }
            None if path.starts_with(b"/") => openat(CWD, path, open_flags, Mode::empty()),
            None => openat(self.open_descriptor(directory)?, path, open_flags, Mode::empty()),
        }
    }

    /// Reads up to `max_bytes`. The result is shorter if the memory mapping at `address` ends earlier.
    fn read_memory(&self, address: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let memory = File::open(format!("/proc/{}/mem", self.id)).map_err(|_| Errno::PERM)?;
        let mut bytes = vec![0; max_bytes];
        let byte_count = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(byte_count);
        Ok(bytes)
    }

    fn read_bytes(&self, address: u64, byte_count: usize) -> Result<Vec<u8>> {
        Some(self.read_memory(address, byte_count)?).filter(|bytes| bytes.len() == byte_count).ok_or(Errno::FAULT)
    }

    fn read_integers<const COUNT: usize>(&self, address: u64) -> Result<[i64; COUNT]> {
        let bytes = self.read_bytes(address, size_of::<[i64; COUNT]>())?;
        Ok(std::array::from_fn(|index| i64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    fn read_string(&self, address: u64, max_bytes: usize) -> Result<CString> {
        let bytes = self.read_memory(address, max_bytes)?;
        std::ffi::CStr::from_bytes_until_nul(&bytes).map(Into::into).map_err(|_| Errno::NAMETOOLONG)
    }
}
