//! Migrates a database's schema to the version of this build.
//!
//! Invariant: all pending migrations and the new `user_version` commit in one transaction, so a crash or an error
//! leaves the earlier schema intact.

use rusqlite::{Connection, Transaction, TransactionBehavior};
use weir_engine::{EngineError, require_supported_format};

use crate::error::QueryResult;

pub(crate) type Migration = fn(&Connection) -> rusqlite::Result<()>;

/// Applies the `migrations` that `db` lacks, and rejects a newer schema.
///
/// A process checks the version only when it opens the database, so an existing schema is not changed while
/// `find_other_connection` returns a pid.
pub(crate) fn apply_migrations(
    db: &Connection,
    migrations: &[Migration],
    find_other_connection: impl FnOnce() -> QueryResult<Option<i32>>,
) -> QueryResult<()> {
    let latest_version = migrations.len() as u32;
    if read_supported_version(db, latest_version)? == latest_version {
        return Ok(());
    }
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    // Another process may have migrated while this one waited for the write lock.
    let version = read_supported_version(&transaction, latest_version)?;
    if (1..latest_version).contains(&version)
        && let Some(pid) = find_other_connection()?
    {
        let message = format!(
            "the database must be migrated from format {version} to {latest_version}, but an older Weir or another program (pid {pid}) is using it; stop that process"
        );
        return Err(EngineError::Storage(message).into());
    }
    for migration in &migrations[version as usize..] {
        migration(&transaction)?;
    }
    transaction.pragma_update(None, "user_version", latest_version)?;
    Ok(transaction.commit()?)
}

/// Returns the number of migrations that `db` has applied.
pub(crate) fn read_version(db: &Connection) -> rusqlite::Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn read_supported_version(db: &Connection, latest_version: u32) -> QueryResult<u32> {
    let version = read_version(db)?;
    require_supported_format("the database", version.into(), latest_version)?;
    Ok(version)
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread, time::Duration};

    use super::*;

    const CREATE_MIGRATION: Migration =
        |db| db.execute_batch("CREATE TABLE log (name TEXT); INSERT INTO log VALUES ('create')");
    const SECOND_MIGRATION: Migration = |db| db.execute_batch("INSERT INTO log VALUES ('second')");
    const THIRD_MIGRATION: Migration = |db| db.execute_batch("INSERT INTO log VALUES ('third')");

    fn migrate_exclusively(db: &Connection, migrations: &[Migration]) -> Result<(), EngineError> {
        Ok(apply_migrations(db, migrations, || Ok(None))?)
    }

    fn create_database(migrations: &[Migration]) -> Connection {
        let db = Connection::open_in_memory().unwrap();
        migrate_exclusively(&db, migrations).unwrap();
        db
    }

    #[track_caller]
    fn assert_schema(db: &Connection, expected_version: u32, expected_log: &str) {
        let version = read_version(db).unwrap();
        let log: String =
            db.query_row("SELECT group_concat(name ORDER BY rowid) FROM log", [], |row| row.get(0)).unwrap();
        assert_eq!((version, log.as_str()), (expected_version, expected_log));
    }

    #[test]
    fn each_migration_is_applied_once_and_in_order() {
        let migrations = [CREATE_MIGRATION, SECOND_MIGRATION, THIRD_MIGRATION];
        for initial_version in 0..=migrations.len() {
            let db = create_database(&migrations[..initial_version]);
            migrate_exclusively(&db, &migrations).unwrap();
            assert_schema(&db, 3, "create,second,third");
        }
    }

    #[test]
    fn failed_migration_rolls_back_all_pending_migrations() {
        let db = create_database(&[CREATE_MIGRATION]);
        let error = migrate_exclusively(
            &db,
            &[CREATE_MIGRATION, SECOND_MIGRATION, |db| db.execute_batch("INSERT INTO missing VALUES (1)")],
        )
        .unwrap_err();
        assert!(matches!(error, EngineError::Storage(_)), "{error}");
        assert!(db.is_autocommit());
        assert_schema(&db, 1, "create");
    }

    #[test]
    fn newer_schema_is_rejected_and_unchanged() {
        let db = create_database(&[CREATE_MIGRATION, SECOND_MIGRATION]);
        let error = migrate_exclusively(&db, &[CREATE_MIGRATION]).unwrap_err();
        assert_eq!(error.to_string(), "the database has format 2, and this Weir reads up to 1; upgrade Weir");
        assert_schema(&db, 2, "create,second");
    }

    #[test]
    fn another_connection_blocks_only_a_change_to_an_existing_schema() {
        let db = Connection::open_in_memory().unwrap();
        let find_other_connection = || Ok(Some(42));
        apply_migrations(&db, &[CREATE_MIGRATION], find_other_connection).unwrap();
        apply_migrations(&db, &[CREATE_MIGRATION], find_other_connection).unwrap();
        let error = EngineError::from(
            apply_migrations(&db, &[CREATE_MIGRATION, SECOND_MIGRATION], find_other_connection).unwrap_err(),
        );
        assert!(
            error.to_string().contains("from format 1 to 2, but an older Weir or another program (pid 42)"),
            "{error}"
        );
        assert_schema(&db, 1, "create");
    }

    #[test]
    fn concurrent_connections_apply_each_migration_once() {
        const CONNECTION_COUNT: usize = 8;
        let directory = tempfile::tempdir().unwrap();
        let connect = || {
            let db = Connection::open(directory.path().join("test.db")).unwrap();
            db.busy_timeout(Duration::from_secs(60)).unwrap();
            db
        };
        let db = connect();
        db.execute_batch("PRAGMA journal_mode = WAL").unwrap();
        migrate_exclusively(&db, &[CREATE_MIGRATION]).unwrap();
        let barrier = Barrier::new(CONNECTION_COUNT);
        thread::scope(|scope| {
            for _ in 0..CONNECTION_COUNT {
                scope.spawn(|| {
                    let db = connect();
                    barrier.wait();
                    migrate_exclusively(&db, &[CREATE_MIGRATION, SECOND_MIGRATION, THIRD_MIGRATION]).unwrap();
                });
            }
        });
        assert_schema(&db, 3, "create,second,third");
    }
}
