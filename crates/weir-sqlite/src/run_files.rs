//! Keeps the files that a run's scripts read in place: its directory, and its extracted bundle.

use std::path::Path;

use weir_engine::{Admission, Result, backend::PreparedProgram, run_directory};
use weir_machine::JournalRecord;

use crate::{id::RunNumber, inner::EngineInner};

#[derive(Default)]
pub(crate) struct RunFiles {
    is_prepared: bool,
    /// Whether the journal has an output file that the run directory lacks.
    has_missing_output_files: bool,
}

impl RunFiles {
    /// Writes the handoffs and artifacts in `records`. The journal contains them, so a write error fails only the steps
    /// that need the run directory.
    pub(crate) async fn write_output_files(&mut self, engine: &EngineInner, run_id: &str, records: &[JournalRecord]) {
        self.has_missing_output_files |= write_latest_files(engine, run_id, records).await.is_err();
    }

    /// Creates the files, or creates them again if their directory was deleted.
    pub(crate) async fn prepare_files(
        &mut self,
        engine: &EngineInner,
        admission: &Admission,
        prepared_program: &PreparedProgram,
    ) -> Result<()> {
        // Each asset is checked once for each run, and after that only their directory.
        let has_assets = if self.is_prepared {
            Path::new(&*prepared_program.bundle_dir).exists()
        } else {
            prepared_program.has_extracted_assets()
        };
        if !has_assets {
            prepared_program.extract_assets()?;
        }
        let run_dir = engine.state_directory.run_dir(&admission.id);
        if !self.is_prepared || !run_dir.exists() {
            self.has_missing_output_files |= self.is_prepared;
            run_directory::prepare_run_dir(&run_dir, &admission.setup.inputs, &*engine.blob_store)?;
            self.is_prepared = true;
        }
        if self.has_missing_output_files {
            let (_, records) = engine.load_run(RunNumber::parse(&admission.id)?).await?;
            write_latest_files(engine, &admission.id, &records).await?;
            self.has_missing_output_files = false;
        }
        Ok(())
    }
}

async fn write_latest_files(engine: &EngineInner, run_id: &str, records: &[JournalRecord]) -> Result<()> {
    let files: Vec<_> = run_directory::iter_latest_output_files(records).collect();
    if files.is_empty() {
        return Ok(());
    }
    Ok(run_directory::write_output_files(files, engine.state_directory.run_dir(run_id), &engine.blob_store).await?)
}
