//! Applies the sandbox to a child before it executes its first instruction.
//!
//! Landlock, seccomp and capabilities are per-thread, and child processes inherit them. Applying them to a temporary
//! thread allows spawning with the cheaper `posix_spawn`. Only a child that needs a mount namespace is forked.

use std::{io, path::Path};

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use tokio::process::Command;

use super::{
    super::sandbox_policy::{PathAccess, SandboxPolicy},
    metadata_broker::spawn_metadata_broker,
    mount_namespace::MountPlan,
    seccomp,
};

/// The first ABI that restricts file truncation (Linux 6.2).
const MIN_LANDLOCK_ABI: ABI = ABI::V3;
const PREFERRED_LANDLOCK_ABI: ABI = ABI::V6;

/// Calls `spawn` so that `command` runs under `policy`. Fails with the reason if `policy` cannot be enforced.
#[allow(unsafe_code)]
pub(crate) fn spawn_sandboxed<T: Send>(
    policy: &SandboxPolicy,
    command: &mut Command,
    spawn: impl FnOnce(&mut Command) -> T + Send,
) -> Result<T, String> {
    let ruleset =
        build_ruleset(policy).map_err(|error| format!("this kernel lacks Landlock ABI 3, from Linux 6.2 ({error})"))?;
    let filter = seccomp::get_seccomp_filter(policy)?;
    let format_kernel_error = |error: io::Error| format!("the kernel rejected the sandbox policy ({error})");
    let thread_ruleset = match &policy.masked_directory {
        Some(masked_directory) => {
            let plan = MountPlan::new(masked_directory, command.as_std().get_current_dir().unwrap_or(Path::new("/")))
                .map_err(format_kernel_error)?;
            // SAFETY: neither function allocates or takes a lock; they make only system calls.
            unsafe {
                command.pre_exec(move || plan.apply().and_then(|()| restrict_current_thread(ruleset.try_clone()?)))
            };
            None
        }
        None => Some(ruleset),
    };
    let runtime = tokio::runtime::Handle::current();
    let restrict_and_spawn = || {
        let _entered = runtime.enter();
        let listener = seccomp::install_filter(filter)?;
        thread_ruleset.map(restrict_current_thread).transpose()?;
        Ok((listener, spawn(command)))
    };
    let (listener, child) = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, restrict_and_spawn)?;
        thread.join().expect("the sandbox thread does not panic")
    })
    .map_err(format_kernel_error)?;
    // Started from this thread, since the broker must not inherit the filter. Until then the child's calls block.
    listener
        .map(|listener| spawn_metadata_broker(listener, policy.clone()))
        .transpose()
        .map_err(format_kernel_error)?;
    Ok(child)
}

fn build_ruleset(policy: &SandboxPolicy) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(MIN_LANDLOCK_ABI))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(PREFERRED_LANDLOCK_ABI))?
        .scope(Scope::from_all(PREFERRED_LANDLOCK_ABI))?
        .create()?;
    for (path, access) in &policy.paths {
        let allowed = match access {
            PathAccess::List => AccessFs::ReadDir.into(),
            PathAccess::Read => AccessFs::from_read(PREFERRED_LANDLOCK_ABI),
            PathAccess::Write => {
                AccessFs::from_all(PREFERRED_LANDLOCK_ABI) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
            }
        };
        ruleset = ruleset.add_rules(path_beneath_rules([path], allowed))?;
    }
    Ok(ruleset)
}

fn restrict_current_thread(ruleset: RulesetCreated) -> io::Result<()> {
    ruleset.restrict_self().map_err(|_| io::Error::last_os_error())?;
    // Root retains only `CAP_DAC_OVERRIDE`, which Landlock still restricts.
    let retained = capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
    set_capabilities(
        None,
        CapabilitySets { effective: retained, permitted: retained, inheritable: CapabilitySet::empty() },
    )?;
    Ok(())
}
