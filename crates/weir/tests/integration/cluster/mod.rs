//! The guarantees of both engines, and those of a cluster with real Temporal and S3 servers.
//!
//! The cluster's tests need the feature `temporal`, and the servers that `.ci/steps/cluster` provides.

/// Runs each test twice: with a Temporal server, and with `None` for the embedded engine.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::$test(None).await;
            })*
        }

        #[cfg(feature = "temporal")]
        mod cluster {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                if let Some(temporal) = super::TemporalServer::start() {
                    super::$test(Some(temporal)).await;
                }
            })*
        }
    };
}

mod concurrency;
#[cfg(feature = "temporal")]
mod failover;
#[cfg(feature = "temporal")]
mod histories;
mod invalid_config;
#[cfg(feature = "temporal")]
mod outages;
mod suite;
#[cfg(feature = "temporal")]
mod upgrade;
#[cfg(feature = "temporal")]
mod workers;
