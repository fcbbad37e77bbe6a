//! The seccomp filter, which denies the system calls that bypass Landlock's file system rules, and sends metadata
//! changes to the broker.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{FromRawFd, OwnedFd},
    sync::OnceLock,
};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{super::sandbox_policy::SandboxPolicy, metadata_call::iter_metadata_syscalls};

const DENIED_SYSCALLS: [i64; 9] = [
    libc::SYS_io_uring_setup,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
];

/// `setxattrat`, `removexattrat` and `file_setattr`, whose numbers are the same on every architecture. They fail with
/// `ENOSYS`, so that programs fall back to the older calls.
const UNSUPPORTED_METADATA_SYSCALLS: [u32; 3] = [463, 466, 469];

/// The `ioctl` types of file systems: generic and ext4, FAT, XFS, Btrfs, bcachefs and F2FS. Many of their requests,
/// such as those of `chattr`, modify a file through a read-only descriptor.
const FILE_SYSTEM_IOCTL_TYPES: [u8; 7] = [b'f', b'v', b'r', b'X', 0x94, 0xbc, 0xf5];
const FS_IOC_FIEMAP: libc::Ioctl = libc::_IOWR::<[u8; 32]>(b'f' as u32, 11);
const FS_IOC_FSGETXATTR: libc::Ioctl = libc::_IOR::<[u8; 28]>(b'X' as u32, 31);
/// The requests of `FILE_SYSTEM_IOCTL_TYPES` that only read, or that require a writable descriptor.
const ALLOWED_IOCTL_REQUESTS: [libc::Ioctl; 6] = [
    libc::FS_IOC_GETFLAGS,
    libc::FS_IOC_GETVERSION,
    FS_IOC_FIEMAP,
    FS_IOC_FSGETXATTR,
    libc::FICLONE,
    libc::FICLONERANGE,
];

pub(super) fn get_seccomp_filter(policy: &SandboxPolicy) -> Result<&'static BpfProgram, String> {
    static FILTER_CACHE: [OnceLock<Result<BpfProgram, String>>; 2] = [const { OnceLock::new() }; 2];
    let program = FILTER_CACHE[usize::from(policy.allow_network)]
        .get_or_init(|| compile_filter(policy).map_err(|error| error.to_string()));
    program.as_ref().map_err(|error| format!("seccomp is not available ({error})"))
}

/// Applies `filter` to the current thread, and returns the listener that receives its metadata calls.
///
/// A thread can have only one listener. If an enclosing sandbox has it, returns `None`, and those calls fail with
/// `ENOSYS`.
#[allow(unsafe_code)]
pub(super) fn install_filter(filter: &BpfProgram) -> io::Result<Option<OwnedFd>> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: both `sock_filter` types have the kernel's layout, and the kernel only copies the program.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    if listener < 0 {
        return seccompiler::apply_filter(filter).map(|()| None).map_err(|_| io::Error::last_os_error());
    }
    // SAFETY: the call returned a new descriptor.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) }))
}

fn compile_filter(policy: &SandboxPolicy) -> Result<BpfProgram, BackendError> {
    const SOCKET_TYPE_COMPARISON: SeccompCmpOp = SeccompCmpOp::MaskedEq(0xf);
    const IOCTL_TYPE_COMPARISON: SeccompCmpOp = SeccompCmpOp::MaskedEq(0xff00);
    let compare_argument = |index, operator, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value.cast_unsigned().into())
    };
    let mut denied_syscalls: BTreeMap<_, _> = DENIED_SYSCALLS.iter().map(|syscall| (*syscall, Vec::new())).collect();
    let ioctl_rules = FILE_SYSTEM_IOCTL_TYPES.map(|ioctl_type| {
        let allowed_requests = ALLOWED_IOCTL_REQUESTS.iter().filter(|request| (**request >> 8) as u8 == ioctl_type);
        let exceptions = allowed_requests.map(|request| compare_argument(1, SeccompCmpOp::Ne, *request as i32));
        let has_type = compare_argument(1, IOCTL_TYPE_COMPARISON, i32::from(ioctl_type) << 8);
        SeccompRule::new(exceptions.chain([has_type]).collect::<Result<_, _>>()?)
    });
    denied_syscalls.insert(libc::SYS_ioctl, ioctl_rules.into_iter().collect::<Result<_, _>>()?);
    // Once the broker's listener is closed, a listener of the script's own could let its metadata calls proceed.
    let listener_flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let has_listener_flag = compare_argument(1, SeccompCmpOp::MaskedEq(listener_flag), listener_flag as i32)?;
    denied_syscalls.insert(libc::SYS_seccomp, vec![SeccompRule::new(vec![has_listener_flag])?]);
    // Unix sockets are denied even with `net`, since they give access to Docker and the D-Bus session bus.
    let families =
        [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| compare_argument(0, SeccompCmpOp::Ne, family));
    let other_family = SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?;
    denied_syscalls.insert(libc::SYS_socket, if policy.allow_network { vec![other_family] } else { Vec::new() });
    // A socket from a datagram `socketpair` can send to any named socket.
    let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .map(|kind| SeccompRule::new(vec![compare_argument(1, SOCKET_TYPE_COMPARISON, kind)?]));
    denied_syscalls.insert(libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?);
    let deny_action = SeccompAction::Errno(libc::EPERM as u32);
    let filter =
        SeccompFilter::new(denied_syscalls, SeccompAction::Allow, deny_action, std::env::consts::ARCH.try_into()?)?;
    Ok([build_filter_prefix(), BpfProgram::try_from(filter)?].concat())
}

/// Returns the instructions for the actions that `seccompiler` cannot express.
fn build_filter_prefix() -> BpfProgram {
    // In the x32 ABI each system call has a second number with this bit set, which the denylist would miss.
    const X32_BIT: u32 = 0x4000_0000;
    const RETURN_ENOSYS: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    let build_instruction =
        |code: u32, skip_if_false, k| sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let rules = [(libc::BPF_JGE, X32_BIT, RETURN_ENOSYS)]
        .into_iter()
        .chain(UNSUPPORTED_METADATA_SYSCALLS.map(|number| (libc::BPF_JEQ, number, RETURN_ENOSYS)))
        .chain(iter_metadata_syscalls().map(|number| (libc::BPF_JEQ, number as u32, libc::SECCOMP_RET_USER_NOTIF)));
    let load_syscall_number = build_instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
    let branches = rules.flat_map(|(comparison, number, action)| {
        [
            build_instruction(libc::BPF_JMP | comparison | libc::BPF_K, 1, number),
            build_instruction(libc::BPF_RET | libc::BPF_K, 0, action),
        ]
    });
    [load_syscall_number].into_iter().chain(branches).collect()
}
