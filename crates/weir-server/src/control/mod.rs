//! The control plane: authorization, admission, and the projection of a run's journal to wire types.
//!
//! Invariant: an adapter accesses a run only through `ControlPlane::invoke_tool`, `find_run_by_key`, `open_run` and
//! `list_answerable_runs`, which all authorize the access. The web UI is restricted to operators, and reads the engine
//! directly. All run state in this module can be rebuilt from the engine after a restart.

mod access_config;
mod admission;
mod control_plane;
mod error;
mod events;
mod metrics;
mod projection;
mod rate_limiter;
mod run;
mod span_sender;
mod telemetry;

pub(crate) use access_config::Principal;
pub use access_config::{AccessConfig, Deployment, DeploymentOrigin};
pub(crate) use admission::InvokeRequest;
pub use control_plane::ControlPlane;
pub(crate) use error::ApiError;
pub(crate) use events::RunEventStream;
pub(crate) use metrics::METRICS_CONTENT_TYPE;
pub(crate) use projection::build_receipt;
pub(crate) use run::{AuthorizedRun, WaitCondition, build_approval_answer};
