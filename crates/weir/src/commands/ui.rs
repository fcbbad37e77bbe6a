//! `weir ui`.

use std::{net::Ipv4Addr, time::Duration};

use serde_json::json;
use tokio::net::TcpListener;

use super::block_on;
use crate::{
    engines,
    error::{CliError, Result},
    exit_code::ExitCode,
    runs,
    signals::ShutdownSignals,
    terminal::{BOLD, DIM, OutputFormat, errln, outln},
};

/// Shows this directory's runs in a browser, where they can be answered, cancelled and resumed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir ui --port 7070")]
pub(crate) struct UiCommand {
    /// The port, on 127.0.0.1 [default: any free port]
    #[arg(long)]
    port: Option<u16>,
    /// `json` prints the URL and the token on one line
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl UiCommand {
    pub(crate) fn execute(self) -> Result {
        block_on(async {
            let port = self.port.unwrap_or(0);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
                CliError::new(ExitCode::Io, format!("cannot listen on port {port}: {error}"))
                    .with_help("choose another port, or omit `--port`")
            })?;
            let mut signals = ShutdownSignals::new()?;
            let engine = self.engine.open_engine().await?;
            let token = weir_server::wire::generate_random_token();
            let url = format!("http://{}", listener.local_addr()?);
            match self.format {
                OutputFormat::Json => outln!("{}", json!({"url": url, "token": token})),
                OutputFormat::Text => outln!("{BOLD}{url}/?token={token}{BOLD:#}"),
            }
            errln!("{DIM}Open that link to see the runs. Ctrl-C stops the server.{DIM:#}");
            tokio::select! {
                result = weir_server::ui::serve_ui(engine.clone(), listener, &token, runs::read_user_name()) => result?,
                () = signals.recv() => {}
            }
            engine.shutdown(Duration::ZERO).await;
            Ok(())
        })
    }
}
