//! SQLite connections: one writer thread that commits for many runs at once, and a pool of readers.
//!
//! Invariant: `execute_write` completes only after its transaction is synced. Jobs that arrive during a sync share the
//! next transaction, but one job's failure does not fail the others.

use std::{
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::{Semaphore, oneshot, watch};
use weir_engine::{EngineError, Result, StateDirectory};

use crate::{
    database_files::DatabaseFiles,
    disk_reserve::grow_reserve,
    error::{QueryResult, to_storage_error},
    limits::BUSY_TIMEOUT,
    migrations,
    owner::ProcessRegistration,
    queries,
    schema::MIGRATIONS,
};

const MAX_JOBS_PER_COMMIT: usize = 1_024;
const MAX_READ_CONNECTIONS: usize = 4;

trait WriteJob: Send {
    fn execute(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn send_result(self: Box<Self>, commit_result: Result<()>);
}

struct ClosureWriteJob<F, T> {
    operation: F,
    result: Option<T>,
    reply_sender: oneshot::Sender<Result<T>>,
}

impl<F: FnMut(&Connection) -> rusqlite::Result<T> + Send, T: Send> WriteJob for ClosureWriteJob<F, T> {
    fn execute(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.result = Some((self.operation)(connection)?);
        Ok(())
    }

    fn send_result(self: Box<Self>, commit_result: Result<()>) {
        let Self { result, reply_sender, .. } = *self;
        let _ = reply_sender.send(commit_result.and(result.ok_or(EngineError::Overloaded)));
    }
}

pub(crate) struct Database {
    files: Arc<DatabaseFiles>,
    /// The error of the latest transaction.
    write_error: watch::Receiver<Option<EngineError>>,
    read_permits: Semaphore,
    /// This field and the next two are dropped in order, so that the writer's connection closes last.
    idle_read_connections: Arc<Mutex<Vec<Connection>>>,
    job_sender: mpsc::Sender<Box<dyn WriteJob>>,
    _writer_thread: WriterThread,
}

/// Joins the writer thread on drop, because closing its connection checkpoints the write-ahead log. If the process
/// exited first, each later command would read the entire log.
struct WriterThread(Option<JoinHandle<()>>);

impl Drop for WriterThread {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}

fn open_connection(path: &std::path::Path) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

impl Database {
    /// Returns the database and its highest run number. The caller must hold the exclusive lock on `state_directory`.
    pub(crate) fn open(
        state_directory: &StateDirectory,
        registration: &ProcessRegistration,
    ) -> QueryResult<(Self, i64)> {
        let path = state_directory.database_path();
        let connection = open_connection(&path)?;
        // macOS flushes to the disk only with `fullfsync`. Other systems ignore that pragma.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864")?;
        // The journal mode is stored in the file, and cannot be changed inside a migration's transaction.
        if migrations::read_version(&connection)? == 0 {
            connection.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        migrations::apply_migrations(&connection, MIGRATIONS, || Ok(registration.find_other_connection()?))?;
        let last_run_number = queries::read_last_run_number(&connection)?;
        let (job_sender, job_receiver) = mpsc::channel();
        let files = Arc::new(DatabaseFiles::identify_files(path)?);
        let (error_sender, write_error) = watch::channel(None);
        let writer =
            Writer { connection, files: files.clone(), state_directory: state_directory.clone(), error_sender };
        let writer_thread =
            std::thread::Builder::new().name("journal".into()).spawn(move || writer.run_jobs(&job_receiver))?;
        Ok((
            Self {
                files,
                write_error,
                job_sender,
                idle_read_connections: Arc::default(),
                read_permits: Semaphore::new(MAX_READ_CONNECTIONS),
                _writer_thread: WriterThread(Some(writer_thread)),
            },
            last_run_number,
        ))
    }

    /// Queues `operation` for the writer thread immediately. `operation` runs even if the returned future is dropped,
    /// and runs again if another job rolls back its transaction.
    pub(crate) fn execute_write<T, F>(&self, operation: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        let (reply_sender, reply_receiver) = oneshot::channel();
        let _ = self.job_sender.send(Box::new(ClosureWriteJob { operation, result: None, reply_sender }));
        async {
            reply_receiver
                .await
                .unwrap_or_else(|_| Err(EngineError::Storage("the database writer thread has stopped".into())))
        }
    }

    /// Waits until a transaction fails after this call, and returns the error.
    pub(crate) fn wait_for_write_error(&self) -> impl Future<Output = Option<EngineError>> + use<> {
        let mut write_error = self.write_error.clone();
        write_error.mark_unchanged();
        async move {
            write_error.changed().await.ok()?;
            write_error.wait_for(Option::is_some).await.ok()?.clone()
        }
    }

    /// Fails if the database is no longer at its path, or if it rejected the latest write and still does.
    pub(crate) async fn check_health(&self) -> Result<()> {
        self.files.require_in_place()?;
        let has_failed = self.write_error.borrow().is_some();
        if has_failed { self.execute_write(|_| Ok(())).await } else { Ok(()) }
    }

    pub(crate) async fn execute_read<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.read_permits.acquire().await;
        let idle_connections = self.idle_read_connections.clone();
        let files = self.files.clone();
        let read = move || {
            files.require_in_place()?;
            let idle_connection = idle_connections.lock().pop();
            let connection = idle_connection.map_or_else(|| open_connection(files.database_path()), Ok)?;
            let result = operation(&connection);
            idle_connections.lock().push(connection);
            result
        };
        Ok(tokio::task::spawn_blocking(read).await??)
    }
}

struct Writer {
    connection: Connection,
    files: Arc<DatabaseFiles>,
    state_directory: StateDirectory,
    error_sender: watch::Sender<Option<EngineError>>,
}

impl Writer {
    fn run_jobs(&self, job_receiver: &mpsc::Receiver<Box<dyn WriteJob>>) {
        while let Ok(first_job) = job_receiver.recv() {
            self.commit_jobs(&mut [first_job].into_iter().chain(job_receiver.try_iter()));
            // Only a prune on a full disk needs the reserve, and it has other ways to free space.
            let _ = grow_reserve(&self.state_directory, &self.connection);
        }
    }

    /// Commits up to `MAX_JOBS_PER_COMMIT` of `jobs`, and sends their results.
    fn commit_jobs(&self, jobs: &mut dyn Iterator<Item = Box<dyn WriteJob>>) {
        if let Err(error) = self.begin_transaction() {
            // Every queued job fails, so that no caller waits for more than one `BUSY_TIMEOUT`.
            return self.send_results(jobs.collect(), &Err(error));
        }
        let mut batch = Vec::new();
        let outcome = jobs
            .take(MAX_JOBS_PER_COMMIT)
            .try_for_each(|job| batch.push_mut(job).execute(&self.connection))
            .and_then(|()| self.execute_statement("COMMIT"));
        if !self.connection.is_autocommit() {
            let _ = self.execute_statement("ROLLBACK");
        }
        if outcome.is_err() && batch.len() > 1 {
            // Bisecting isolates the failing job without the cost of a savepoint for every job.
            let second_half = batch.split_off(batch.len() / 2);
            for half in [batch, second_half] {
                let mut remaining_jobs = half.into_iter();
                while remaining_jobs.len() > 0 {
                    self.commit_jobs(&mut remaining_jobs);
                }
            }
            return;
        }
        // The files may have been deleted during the commit.
        self.send_results(batch, &outcome.map_err(to_storage_error).and_then(|()| self.files.require_in_place()));
    }

    fn begin_transaction(&self) -> Result<()> {
        self.files.require_in_place()?;
        self.execute_statement("BEGIN IMMEDIATE").map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => EngineError::Unavailable(format!(
                "another process has held the write lock of {} for {} s; continue or stop that process",
                self.files.database_path().display(),
                BUSY_TIMEOUT.as_secs()
            )),
            _ => to_storage_error(error),
        })
    }

    fn execute_statement(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }

    fn send_results(&self, jobs: Vec<Box<dyn WriteJob>>, outcome: &Result<()>) {
        self.error_sender.send_if_modified(|error| {
            *error = outcome.clone().err();
            error.is_some()
        });
        for job in jobs {
            job.send_result(outcome.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failing_job_does_not_roll_back_the_other_jobs_of_its_batch() {
        let directory = tempfile::tempdir().unwrap();
        let state_directory = StateDirectory::from_path(directory.path()).unwrap();
        let registration = ProcessRegistration::register_process(&state_directory.database_path()).unwrap();
        let (database, _) = Database::open(&state_directory, &registration).unwrap();
        // The first job blocks the writer until all others are queued, so that they share its transaction.
        let (start_sender, start_receiver) = mpsc::channel::<()>();
        let create_table = database.execute_write(move |db| {
            let _ = start_receiver.recv();
            db.execute_batch("CREATE TABLE numbers (value INTEGER)")
        });
        let is_failing = |value: i64| value % 7 == 3;
        let insert_value = |value: i64| {
            database.execute_write(move |db| {
                db.execute("INSERT INTO numbers VALUES (?)", [value])?;
                if is_failing(value) { db.execute_batch("not SQL") } else { Ok(()) }
            })
        };
        let inserts: Vec<_> = (0..30).map(|value| (value, insert_value(value))).collect();
        drop(start_sender);
        create_table.await.unwrap();
        for (value, insert) in inserts {
            assert_eq!(insert.await.is_err(), is_failing(value), "{value}");
        }
        let read_values = |db: &Connection| {
            let mut select = db.prepare("SELECT value FROM numbers ORDER BY rowid")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<i64>>>()?)
        };
        let expected_values: Vec<_> = (0..30).filter(|value| !is_failing(*value)).collect();
        assert_eq!(database.execute_read(read_values).await.unwrap(), expected_values);
    }
}
