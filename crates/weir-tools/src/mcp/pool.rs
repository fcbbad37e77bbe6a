//! The MCP sessions of each run, which stay open while the run executes.
//!
//! Invariants: a session serves one attempt at a time, so canceling an attempt can kill its server. Calls that do not
//! overlap all use the server's primary session, so they see its state.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedMutexGuard, Semaphore, SemaphorePermit},
    time::Instant,
};
use weir_spec::Text;

use super::session::McpSession;
use crate::limits::{MAX_IDLE_MCP_SESSIONS, MCP_IDLE_TIMEOUT};

static IDLE_SESSION_PERMITS: Semaphore = Semaphore::const_new(MAX_IDLE_MCP_SESSIONS);

/// Applies to a cluster's worker, which is not notified when a run is suspended or finishes.
const UNGUARDED_RUN_TIMEOUT: Duration = Duration::from_secs(300);

type SessionsByRun = Mutex<HashMap<Text, Arc<RunSessions>>>;

#[derive(Clone, Default)]
pub(crate) struct McpSessionPool(Arc<SessionsByRun>);

/// The pool holds one reference, and each [`McpRunGuard`] another.
struct RunSessions {
    servers: Mutex<HashMap<Text, Arc<ServerSessions>>>,
    last_used_at: Mutex<Instant>,
}

/// Keeps the MCP sessions of a run open.
pub struct McpRunGuard(Arc<RunSessions>);

#[derive(Default)]
struct ServerSessions {
    /// Locked while an attempt uses the session.
    primary: Arc<tokio::sync::Mutex<Option<IdleSession>>>,
    /// The sessions that were opened for overlapping calls, least recently used first.
    additional: Mutex<Vec<IdleSession>>,
}

/// Closes its session gracefully on drop.
struct IdleSession {
    session: Option<McpSession>,
    released_at: Instant,
    _permit: Option<SemaphorePermit<'static>>,
}

/// The right to return one session to the pool.
pub(super) struct SessionLease {
    pool: McpSessionPool,
    sessions: Arc<ServerSessions>,
    primary: Option<OwnedMutexGuard<Option<IdleSession>>>,
}

impl McpSessionPool {
    pub(crate) fn guard_run(&self, run_id: &Text) -> McpRunGuard {
        let create_sessions = || {
            let sessions = Arc::new(RunSessions { servers: Mutex::default(), last_used_at: Instant::now().into() });
            tokio::spawn(close_when_unused(Arc::downgrade(&sessions), Arc::downgrade(&self.0), run_id.clone()));
            sessions
        };
        McpRunGuard(self.0.lock().entry(run_id.clone()).or_insert_with(create_sessions).clone())
    }

    /// Like [`Self::guard_run`], but does nothing for a run that has no sessions.
    pub(crate) fn guard_existing_run(&self, run_id: &str) -> Option<McpRunGuard> {
        self.0.lock().get(run_id).cloned().map(McpRunGuard)
    }

    /// Returns a lease, with an open session of `server` unless the caller must connect.
    pub(super) fn acquire_session(&self, run: &McpRunGuard, server: &Text) -> (SessionLease, Option<McpSession>) {
        let sessions = run.0.servers.lock().entry(server.clone()).or_default().clone();
        let mut primary = sessions.primary.clone().try_lock_owned().ok();
        let idle = match &mut primary {
            Some(primary) => primary.take(),
            None => sessions.additional.lock().pop(),
        };
        let session = idle.and_then(|mut idle| idle.session.take()).filter(McpSession::is_open);
        (SessionLease { pool: self.clone(), sessions, primary }, session)
    }

    /// If no permit is free, closes the sessions of runs that have no guard, least recently used first.
    fn acquire_idle_permit(&self) -> Option<SemaphorePermit<'static>> {
        loop {
            if let Ok(permit) = IDLE_SESSION_PERMITS.try_acquire() {
                return Some(permit);
            }
            let mut runs = self.0.lock();
            let unguarded = runs.iter().filter(|(_, sessions)| Arc::strong_count(sessions) == 1);
            let run_id = unguarded.min_by_key(|(_, sessions)| *sessions.last_used_at.lock())?.0.clone();
            runs.remove(&run_id);
        }
    }

    /// Closes the sessions of `run_id` as soon as no guard remains.
    pub(crate) fn remove_run(&self, run_id: &str) {
        self.0.lock().remove(run_id);
    }
}

async fn close_when_unused(sessions: Weak<RunSessions>, pool: Weak<SessionsByRun>, run_id: Text) {
    loop {
        tokio::time::sleep(UNGUARDED_RUN_TIMEOUT).await;
        let is_guarded = sessions.strong_count() > 1;
        let Some((sessions, pool)) = sessions.upgrade().zip(pool.upgrade()) else { return };
        if !is_guarded && sessions.last_used_at.lock().elapsed() >= UNGUARDED_RUN_TIMEOUT {
            pool.lock().remove(&run_id);
            return;
        }
    }
}

impl Drop for McpRunGuard {
    fn drop(&mut self) {
        *self.0.last_used_at.lock() = Instant::now();
    }
}

impl SessionLease {
    /// Returns false if this is the primary session, and `MAX_IDLE_MCP_SESSIONS` requires closing it.
    pub(super) fn release_session(self, session: McpSession) -> bool {
        let permit = self.pool.acquire_idle_permit();
        let has_permit = permit.is_some();
        let released_at = Instant::now();
        let idle = IdleSession { session: Some(session), released_at, _permit: permit };
        if let Some(mut primary) = self.primary {
            *primary = has_permit.then_some(idle);
            return has_permit;
        }
        if has_permit {
            self.sessions.additional.lock().push(idle);
            let sessions = Arc::downgrade(&self.sessions);
            tokio::spawn(async move {
                tokio::time::sleep(MCP_IDLE_TIMEOUT).await;
                if let Some(sessions) = sessions.upgrade() {
                    sessions.additional.lock().retain(|idle| idle.released_at > released_at);
                }
            });
        }
        true
    }
}

impl Drop for IdleSession {
    fn drop(&mut self) {
        if let (Some(session), Ok(runtime)) = (self.session.take(), Handle::try_current()) {
            runtime.spawn(session.close());
        }
    }
}
