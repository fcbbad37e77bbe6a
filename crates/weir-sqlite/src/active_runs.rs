//! Registry of the runs in memory: those with a driver or a watcher. Other runs use no memory.

use std::{collections::hash_map::Entry, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use weir_engine::{Result, RunStatus, RunWatch};
use weir_machine::{RunSignal, SchedulerEvent};
use weir_spec::Text;

use crate::id::RunNumber;

pub(crate) enum DriverMessage {
    Signal {
        signal: RunSignal,
        key: Option<Text>,
        sent_at: Instant,
        reply_sender: oneshot::Sender<Result<()>>,
    },
    /// Makes the driver check its timers and read signals from other processes.
    Wake,
    Event(Box<SchedulerEvent>),
    /// An attempt has completed, but cannot store its result.
    StorageError(String),
}

pub(crate) type DriverInbox = mpsc::UnboundedReceiver<DriverMessage>;
pub(crate) type StatusPublisher = watch::Sender<Arc<RunStatus>>;

#[derive(Default)]
struct ActiveRun {
    /// `Some` while the run has a driver.
    driver_sender: Option<mpsc::UnboundedSender<DriverMessage>>,
    status_publisher: Option<StatusPublisher>,
}

#[derive(Default)]
pub(crate) struct ActiveRuns(Mutex<HashMap<RunNumber, ActiveRun>>);

struct WatchGuard(Arc<ActiveRuns>, RunNumber);

impl Drop for WatchGuard {
    fn drop(&mut self) {
        ActiveRuns::remove_if_unused(&mut self.0.0.lock(), self.1);
    }
}

impl ActiveRuns {
    fn remove_if_unused(runs: &mut HashMap<RunNumber, ActiveRun>, run_number: RunNumber) {
        if let Entry::Occupied(entry) = runs.entry(run_number)
            && entry.get().driver_sender.is_none()
            && entry.get().status_publisher.as_ref().is_none_or(|publisher| publisher.receiver_count() == 0)
        {
            entry.remove();
        }
    }

    /// Sends `message` to the run's driver. If the run has no driver, returns the inbox that a new driver must read.
    pub(crate) fn send_message(&self, run_number: RunNumber, message: DriverMessage) -> Option<DriverInbox> {
        let mut runs = self.0.lock();
        let mut new_inbox = None;
        let sender = runs.entry(run_number).or_default().driver_sender.get_or_insert_with(|| {
            let (sender, inbox) = mpsc::unbounded_channel();
            new_inbox = Some(inbox);
            sender
        });
        let _ = sender.send(message);
        new_inbox
    }

    /// Creates the driver inbox of a run that is being admitted.
    pub(crate) fn register_driver(&self, run_number: RunNumber) -> DriverInbox {
        let (sender, inbox) = mpsc::unbounded_channel();
        self.0.lock().entry(run_number).or_default().driver_sender = Some(sender);
        inbox
    }

    pub(crate) fn get_driver_sender(&self, run_number: RunNumber) -> Option<mpsc::UnboundedSender<DriverMessage>> {
        self.0.lock().get(&run_number)?.driver_sender.clone()
    }

    /// Returns the publisher of the run's status, if the run has a driver or a watcher.
    pub(crate) fn get_publisher(&self, run_number: RunNumber) -> Option<StatusPublisher> {
        self.0.lock().get(&run_number)?.status_publisher.clone()
    }

    /// Unregisters the run's driver if `inbox` is empty, and returns whether it did. Both happen under the lock, so no
    /// message is lost.
    pub(crate) fn try_unregister_driver(&self, run_number: RunNumber, inbox: &DriverInbox) -> bool {
        let mut runs = self.0.lock();
        let is_empty = inbox.is_empty();
        if is_empty {
            runs.entry(run_number).and_modify(|active_run| active_run.driver_sender = None);
            Self::remove_if_unused(&mut runs, run_number);
        }
        is_empty
    }

    pub(crate) fn watch_run(self: &Arc<Self>, run_number: RunNumber) -> Option<RunWatch> {
        let receiver = self.0.lock().get(&run_number)?.status_publisher.as_ref()?.subscribe();
        Some(RunWatch::from_receiver(receiver, Arc::new(WatchGuard(self.clone(), run_number))))
    }

    /// Publishes `status` unless a newer status is published. The `bool` is true if this call created the publisher.
    pub(crate) fn publish_status(
        self: &Arc<Self>,
        run_number: RunNumber,
        status: RunStatus,
    ) -> (StatusPublisher, RunWatch, bool) {
        let mut runs = self.0.lock();
        let status = Arc::new(status);
        let existing_publisher = &mut runs.entry(run_number).or_default().status_publisher;
        let is_first = existing_publisher.is_none();
        let publisher = existing_publisher.get_or_insert_with(|| watch::Sender::new(status.clone())).clone();
        publish_if_newer(&publisher, status);
        let receiver = publisher.subscribe();
        drop(runs);
        (publisher, RunWatch::from_receiver(receiver, Arc::new(WatchGuard(self.clone(), run_number))), is_first)
    }
}

pub(crate) fn publish_if_newer(publisher: &StatusPublisher, status: Arc<RunStatus>) {
    publisher.send_if_modified(|published_status| {
        let is_newer = status.sequence > published_status.sequence;
        if is_newer {
            *published_status = status;
        }
        is_newer
    });
}
