//! Probes Temporal and the store. Callers are not authenticated, so all of them share one probe for each interval.

use std::time::{Duration, Instant};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use weir_engine::{EngineError, Result};

use crate::{
    connection::TemporalConnection,
    object_store_client::{FORMAT_OBJECT_KEY, ObjectStoreClient},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

type SharedProbe = Shared<BoxFuture<'static, (Result<()>, Instant)>>;

pub(super) struct HealthProbe {
    connection: TemporalConnection,
    objects: ObjectStoreClient,
    /// Yields the result and its time.
    latest_probe: Mutex<Option<SharedProbe>>,
}

impl HealthProbe {
    pub(super) fn new(connection: TemporalConnection, objects: ObjectStoreClient) -> Self {
        Self { connection, objects, latest_probe: None.into() }
    }

    pub(super) async fn check_health(&self) -> Result<()> {
        let probe = {
            let mut latest_probe = self.latest_probe.lock();
            latest_probe.take_if(|probe| probe.peek().is_some_and(|(_, time)| time.elapsed() >= PROBE_INTERVAL));
            latest_probe.get_or_insert_with(|| self.spawn_probe()).clone()
        };
        probe.await.0
    }

    /// The probe completes even if every caller disconnects, so that a later caller cannot receive a stale result.
    fn spawn_probe(&self) -> SharedProbe {
        let connection = self.connection.clone();
        let objects = self.objects.clone();
        let probe = async move {
            let requests = async {
                tokio::try_join!(
                    connection.describe_workflow("weir.ping"),
                    objects.get_required_object(FORMAT_OBJECT_KEY)
                )
            };
            let result = tokio::time::timeout(PROBE_TIMEOUT, requests).await.unwrap_or_else(|_| {
                let timeout_seconds = PROBE_TIMEOUT.as_secs();
                Err(EngineError::Unavailable(format!(
                    "Temporal or the store did not respond within {timeout_seconds} s"
                )))
            });
            (result.map(drop), Instant::now())
        };
        let probe = probe.boxed().shared();
        tokio::spawn(probe.clone());
        probe
    }
}
