//! Masks Weir's state directory in a private mount namespace of the child.
//!
//! `MountPlan::new` performs all allocations, since `apply` runs between `fork` and `exec`, where allocating is unsafe.

use std::{
    ffi::{CStr, CString},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    sync::OnceLock,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, mkdir, mknodat, open},
    io::Errno,
    mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags},
    process::{chdir, getegid, geteuid},
    thread::{UnshareFlags, unshare_unsafe},
};

use super::super::sandbox_policy::{MaskedDirectory, PathAccess};

/// The run's directory, the flow's files, the input and `.gitignore`.
const MAX_BIND_MOUNTS: usize = 4;

pub(super) struct MountPlan {
    directory: CString,
    /// The ancestor directories of `bind_mounts`, outermost first.
    parent_directories: Vec<CString>,
    bind_mounts: Vec<BindMount>,
    cwd: CString,
    uid_map: String,
    gid_map: String,
}

struct BindMount {
    path: CString,
    is_file: bool,
    access: PathAccess,
}

fn to_c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

impl MountPlan {
    pub(super) fn new(masked: &MaskedDirectory, cwd: &Path) -> io::Result<Self> {
        let is_inside_masked_directory =
            |path: &&Path| path.starts_with(&masked.directory) && *path != masked.directory;
        let ancestors =
            masked.exposed_paths.iter().flat_map(|(path, _)| path.ancestors().skip(usize::from(path.is_file())));
        let parent_directories: std::collections::BTreeSet<_> = ancestors.filter(is_inside_masked_directory).collect();
        let bind_mounts = masked
            .exposed_paths
            .iter()
            .map(|(path, access)| Ok(BindMount { path: to_c_string(path)?, is_file: path.is_file(), access: *access }));
        Ok(Self {
            directory: to_c_string(&masked.directory)?,
            parent_directories: parent_directories.into_iter().map(to_c_string).collect::<Result<_, _>>()?,
            bind_mounts: bind_mounts.collect::<io::Result<_>>()?,
            cwd: to_c_string(cwd)?,
            uid_map: format!("{0} {0} 1", geteuid().as_raw()),
            gid_map: format!("{0} {0} 1", getegid().as_raw()),
        })
    }

    pub(super) fn apply(&self) -> io::Result<()> {
        self.enter_namespace()?;
        mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
        let mut trees = [const { None }; MAX_BIND_MOUNTS];
        for (tree, bind_mount) in trees.iter_mut().zip(&self.bind_mounts) {
            *tree = Some(mount::open_tree(
                CWD,
                &*bind_mount.path,
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
            )?);
        }
        mount::mount(c"tmpfs", &*self.directory, c"tmpfs", MountFlags::empty(), c"mode=700")?;
        for directory in &self.parent_directories {
            mkdir(&**directory, Mode::RWXU)?;
        }
        for (tree, bind_mount) in trees.iter().flatten().zip(&self.bind_mounts) {
            if bind_mount.is_file {
                mknodat(CWD, &*bind_mount.path, FileType::RegularFile, Mode::RUSR, 0)?;
            }
            mount::move_mount(tree, c"", CWD, &*bind_mount.path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            if bind_mount.access != PathAccess::Write {
                remount_read_only(&bind_mount.path)?;
            }
        }
        remount_read_only(&self.directory)?;
        // Otherwise `..` from a working directory inside the run's directory would reach the unmasked state directory.
        Ok(chdir(&*self.cwd)?)
    }

    #[allow(unsafe_code)]
    fn enter_namespace(&self) -> io::Result<()> {
        // SAFETY: only unsharing the file descriptor table is unsafe, and neither call passes `FILES`.
        if unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_ok() {
            return Ok(());
        }
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        let maps = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.uid_map),
            (c"/proc/self/gid_map", &self.gid_map),
        ];
        for (file, text) in maps {
            rustix::io::write(open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())?;
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
fn remount_read_only(mount_point: &CStr) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: `mount_point` and `attributes` outlive the call, and the size argument is the size of `attributes`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            mount_point.as_ptr(),
            0,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Returns whether a child can create a mount namespace. Containers and some distributions forbid it.
#[allow(unsafe_code)]
pub(crate) fn supports_mount_namespace(directory: &Path) -> bool {
    static IS_SUPPORTED: OnceLock<bool> = OnceLock::new();
    /// Returned from `pre_exec` to abort the probe before any program is executed.
    const PROBE_SUCCESS_ERRNO: Errno = Errno::CANCELED;
    *IS_SUPPORTED.get_or_init(|| {
        let Ok(plan) = MountPlan::new(
            &MaskedDirectory { directory: directory.to_owned(), exposed_paths: Vec::new() },
            Path::new("/"),
        ) else {
            return false;
        };
        let mut probe = std::process::Command::new("/");
        // SAFETY: `apply` makes only system calls.
        unsafe { probe.pre_exec(move || plan.apply().and(Err(PROBE_SUCCESS_ERRNO.into()))) };
        probe.output().is_err_and(|error| error.raw_os_error() == Some(PROBE_SUCCESS_ERRNO.raw_os_error()))
    })
}
