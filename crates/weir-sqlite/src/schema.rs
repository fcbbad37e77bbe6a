//! The database's schema, as the migrations that build it. It is a stored format.

use rusqlite::{Connection, params};
use serde::Deserialize;
use weir_engine::{RunCaller, ScopedIdempotencyKey};
use weir_machine::JournalFormat;
use weir_spec::Text;

use crate::{id::RunNumber, migrations::Migration, queries::encode_idempotency_key};

/// Applied in order, so `user_version` is the number that a database has applied. Append only: never edit a released
/// migration. A migration must not contain transaction statements.
pub(crate) const MIGRATIONS: &[Migration] = &[|db| db.execute_batch(CREATE_TABLES), add_deployments_and_permits];

const _: () =
    assert!(JournalFormat::LATEST.is_allowed_in(MIGRATIONS.len() as u32), "append a migration, even an empty one");

const CREATE_TABLES: &str = "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, flow TEXT NOT NULL, served INTEGER NOT NULL, key BLOB, created INTEGER NOT NULL,
        updated INTEGER NOT NULL, state INTEGER NOT NULL, owner TEXT,
        dormant_until INTEGER, -- set while nothing needs the run to be in memory
        last INTEGER NOT NULL -- the hash chain alone cannot show that a journal's end is missing
    );
    CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
    CREATE INDEX runs_not_completed ON runs (state, number) WHERE state != 10;
    CREATE INDEX runs_by_flow ON runs (flow);
    CREATE TABLE journal (run INTEGER NOT NULL, last INTEGER NOT NULL, hash BLOB NOT NULL, lines BLOB NOT NULL);
    CREATE UNIQUE INDEX journal_by_run ON journal (run, last);
    CREATE TABLE bundle_files (bundle BLOB NOT NULL, path TEXT NOT NULL, bytes BLOB NOT NULL, UNIQUE (bundle, path));
    CREATE TABLE signals (id INTEGER PRIMARY KEY, run INTEGER NOT NULL, signal TEXT NOT NULL, verdict TEXT);
";

const ADD_DEPLOYMENTS_AND_PERMITS: &str = "
    ALTER TABLE runs ADD COLUMN deployment TEXT;
    ALTER TABLE runs ADD COLUMN resumes INTEGER;
    CREATE INDEX runs_by_predecessor ON runs (resumes) WHERE resumes IS NOT NULL;
    ALTER TABLE signals RENAME TO unordered_signals;
    CREATE TABLE signals (
        id INTEGER PRIMARY KEY AUTOINCREMENT, -- a reused id could match a signal that the owner has already handled
        run INTEGER NOT NULL, signal TEXT NOT NULL, verdict TEXT, awaited INTEGER NOT NULL
    );
    INSERT INTO signals (run, signal, awaited) SELECT run, signal, FALSE FROM unordered_signals WHERE verdict IS NULL;
    DROP TABLE unordered_signals;
    CREATE INDEX runs_by_owner ON runs (owner, deployment) WHERE state < 10 AND deployment IS NOT NULL;
    CREATE INDEX signals_by_run ON signals (run);
    CREATE TABLE deployments (source TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (source, id)) WITHOUT ROWID;
    CREATE TABLE limits (
        key TEXT PRIMARY KEY, max_running INTEGER NOT NULL, max_queued INTEGER NOT NULL,
        granted_count INTEGER NOT NULL DEFAULT 0, waiting_count INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE TABLE permits (run INTEGER PRIMARY KEY, key TEXT NOT NULL, granted INTEGER NOT NULL);
    CREATE INDEX permits_by_key ON permits (key, granted);
    CREATE TRIGGER count_inserted_permit AFTER INSERT ON permits BEGIN
        UPDATE limits SET granted_count = granted_count + new.granted, waiting_count = waiting_count + 1 - new.granted
        WHERE key = new.key;
    END;
    CREATE TRIGGER count_granted_permit AFTER UPDATE ON permits BEGIN
        UPDATE limits SET granted_count = granted_count + 1, waiting_count = waiting_count - 1 WHERE key = new.key;
    END;
    CREATE TRIGGER count_deleted_permit AFTER DELETE ON permits BEGIN
        UPDATE limits SET granted_count = granted_count - old.granted, waiting_count = waiting_count - 1 + old.granted
        WHERE key = old.key;
    END;
";

/// The fields of a served run's admission in journal format 1 that [`add_deployments_and_permits`] reads.
#[derive(Deserialize)]
struct ServedAdmission {
    caller: RunCaller,
    key: Option<Text>,
    setup: ServedRunConfig,
}

#[derive(Deserialize)]
struct ServedRunConfig {
    #[serde(default)]
    queued: bool,
}

/// Gives each served run its deployment, and rescopes its key from one revision of a flow to the deployment. Each
/// queued run waits for a permit, one run at a time until a server sets the deployment's limit.
fn add_deployments_and_permits(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(ADD_DEPLOYMENTS_AND_PERMITS)?;
    let mut select_runs = db.prepare("SELECT number, state FROM runs WHERE served ORDER BY number")?;
    let runs: Vec<(i64, u8)> =
        select_runs.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<rusqlite::Result<_>>()?;
    let mut select_lines = db.prepare("SELECT lines FROM journal WHERE run = ? ORDER BY last")?;
    for (run_number, state) in runs {
        let mut batches = select_lines.query_map([run_number], |row| row.get::<_, Vec<u8>>(0))?;
        let first_batch = batches.next().transpose()?.unwrap_or_default();
        // A corrupt journal must not make the other runs unreadable. Reading that run reports the error.
        let Some(Ok(ServedAdmission { caller, key, setup })) =
            serde_json::Deserializer::from_slice(&first_batch).into_iter().next()
        else {
            continue;
        };
        let scope = ScopedIdempotencyKey::compute_caller_scope(&caller.deployment, &caller.principal);
        let key = key.map(|key| encode_idempotency_key(&ScopedIdempotencyKey { scope, key }));
        // Runs are visited oldest first, so the newest run with a key takes it.
        db.prepare_cached("UPDATE runs SET key = NULL WHERE key = ?")?.execute([&key])?;
        db.prepare_cached("UPDATE runs SET deployment = ?, key = ? WHERE number = ?")?.execute(params![
            caller.deployment,
            key,
            run_number
        ])?;
        if setup.queued && state == 0 {
            db.execute("INSERT OR IGNORE INTO limits VALUES (?, 1, 1000, 0, 0)", [&caller.deployment])?;
            db.execute("INSERT INTO permits VALUES (?, ?, FALSE)", params![run_number, caller.deployment])?;
        } else if setup.queued && state < 10 {
            // The run may have been cancelled in the queue, and have started its `always` steps without a permit.
            db.execute(PROCEED_SIGNAL_INSERT, [run_number])?;
        }
    }
    link_successors(db)?;
    db.execute_batch(
        "INSERT OR IGNORE INTO permits SELECT number, deployment, TRUE FROM runs
         WHERE state < 10 AND deployment IN (SELECT key FROM limits);
         INSERT INTO deployments SELECT DISTINCT '', deployment FROM runs WHERE state < 10 AND deployment IS NOT NULL;
         ALTER TABLE runs DROP COLUMN served;",
    )
}

/// Gives each run that resumes another its predecessor's number and deployment, so that a server claims it.
fn link_successors(db: &Connection) -> rusqlite::Result<()> {
    // In format 1, only such a run has a key without being served. The key ends with the predecessor's id.
    let mut select = db.prepare(
        "SELECT number, CAST(substr(key, 17) AS TEXT) FROM runs WHERE key IS NOT NULL AND NOT served ORDER BY number",
    )?;
    let runs: Vec<(i64, String)> =
        select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<rusqlite::Result<_>>()?;
    let mut update = db.prepare(
        "UPDATE runs SET resumes = ?2, deployment = (SELECT deployment FROM runs WHERE number = ?2) WHERE number = ?1",
    )?;
    for (run_number, predecessor_id) in runs {
        update.execute(params![run_number, RunNumber::parse(&predecessor_id).ok().map(|predecessor| predecessor.0)])?;
    }
    Ok(())
}

const PROCEED_SIGNAL_INSERT: &str =
    r#"INSERT INTO signals (run, signal, awaited) VALUES (?, '["proceed",null]', FALSE)"#;

#[cfg(test)]
mod tests {
    use serde_json::json;
    use weir_spec::Digest;

    use super::*;
    use crate::{migrations::apply_migrations, permit_queries, queries::find_run_by_key};

    #[test]
    fn format_1_runs_keep_their_keys_and_their_positions_in_the_queue() {
        let db = Connection::open_in_memory().unwrap();
        apply_migrations(&db, &MIGRATIONS[..1], || Ok(None)).unwrap();
        // Each run's principal, key, state and whether it was admitted as queued. All have different revisions.
        let runs = [("ana", "a", 10, false), ("ana", "a", 11, false), ("bo", "a", 2, true), ("ana", "b", 0, true)];
        for (run_number, (principal, key, state, queued)) in (1i64..).zip(runs) {
            let digest = Digest::hash_bytes(run_number.to_string());
            let caller = json!({
                "principal": principal, "deployment": "pay", "tool": "pay", "manifest_digest": digest, "input_digest": digest,
            });
            let lines =
                format!("{}\n[0,\"released\"]\n", json!({"caller": caller, "key": key, "setup": {"queued": queued}}));
            let insert_run = "INSERT INTO runs VALUES (?, 'pay', TRUE, ?, 0, 0, ?, 'none', NULL, 2)";
            db.execute(insert_run, params![run_number, digest.0, state]).unwrap();
            db.execute("INSERT INTO journal VALUES (?, 2, x'', ?)", params![run_number, lines.as_bytes()]).unwrap();
        }
        db.execute("INSERT INTO runs VALUES (9, 'corrupt', TRUE, NULL, 0, 0, 1, 'none', NULL, 1)", []).unwrap();
        let successor_key = [&[0; 16], RunNumber(2).to_string().as_bytes()].concat();
        db.execute("INSERT INTO runs VALUES (10, 'pay', FALSE, ?, 0, 0, 10, 'none', NULL, 1)", [successor_key])
            .unwrap();
        apply_migrations(&db, MIGRATIONS, || Ok(None)).unwrap();
        let select_successor = "SELECT resumes, deployment FROM runs WHERE number = 10";
        assert_eq!(db.query_row(select_successor, [], |row| Ok((row.get(0)?, row.get(1)?))), Ok((2, "pay".to_owned())));

        for (principal, key, expected_run_number) in [("ana", "a", 2), ("bo", "a", 3), ("ana", "b", 4)] {
            let scope = ScopedIdempotencyKey::compute_caller_scope("pay", principal);
            let key = encode_idempotency_key(&ScopedIdempotencyKey { scope, key: key.into() });
            assert_eq!(find_run_by_key(&db, &key), Ok(Some(RunNumber(expected_run_number))));
        }
        assert_eq!(permit_queries::count_permits(&db, "pay"), Ok((1, 1)));
        assert_eq!(permit_queries::release_permit(&db, RunNumber(3)), Ok(vec!["none".into()]));
        assert_eq!(permit_queries::count_permits(&db, "pay"), Ok((1, 0)));
    }
}
