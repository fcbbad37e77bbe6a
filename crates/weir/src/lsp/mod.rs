//! The language server: tracks open documents, and dispatches LSP messages to the compiler.
//!
//! Invariant: opening a file has no side effects. The lockfile is never written, and no MCP server is started.

mod document;
mod handlers;

use std::collections::{BTreeMap, BTreeSet};

use document::LspDocument;
use gen_lsp_types::{self as lsp, LspNotificationMethod, LspRequestMethod, Uri};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, RequestId, Response};
use serde_json::Value as Json;
use weir_compiler::ide::EditorDocument;
use weir_package::{McpContractProvider, PackageSources, ProjectWorkspace};
use weir_spec::contract::McpContract;

use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    load::ConfiguredMcpServers,
    terminal::errln,
};

/// Never fetches an MCP contract, so that only the contracts in `weir.lock` are used.
struct LockedMcpServers;

impl McpContractProvider for LockedMcpServers {
    fn fetch_contract(&self, _server: &str, _tool: &str) -> std::result::Result<McpContract, String> {
        Err("its schemas are not in `weir.lock` yet; run `weir compile` to add them".into())
    }

    fn is_read_only(&self, server: &str, tool: &str) -> Option<bool> {
        ConfiguredMcpServers.is_read_only(server, tool)
    }
}

struct LanguageServer {
    package_sources: PackageSources,
    documents: BTreeMap<Uri, LspDocument>,
    /// URIs whose published diagnostics are out of date.
    stale_uris: BTreeSet<Uri>,
    /// The URI whose diagnostics are published first.
    last_edited_uri: Option<Uri>,
}

pub(crate) fn serve_stdio(package_sources: PackageSources) -> Result {
    let (connection, io_threads) = Connection::stdio();
    let server = LanguageServer {
        package_sources,
        documents: BTreeMap::new(),
        stale_uris: BTreeSet::new(),
        last_edited_uri: None,
    };
    server
        .serve_connection(connection)
        .map_err(|error| CliError::new(ExitCode::Io, format!("the connection to the editor failed: {error}")))?;
    Ok(io_threads.join()?)
}

impl LanguageServer {
    fn serve_connection(mut self, connection: Connection) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let (id, _) = connection.initialize_start()?;
        connection.initialize_finish(id, serde_json::to_value(handlers::build_initialize_result())?)?;
        for message in &connection.receiver {
            match message {
                Message::Request(request) if connection.handle_shutdown(&request)? => break,
                Message::Request(request) => connection.sender.send(self.handle_request(request).into())?,
                Message::Notification(Notification { method, params }) => match method.as_str().into() {
                    LspNotificationMethod::Exit => break,
                    // A notification has no response in which to report the error.
                    notification_method => {
                        if let Err(error) = self.handle_notification(notification_method, params) {
                            errln!("ignored `{method}`, which has invalid parameters: {error}");
                        }
                    }
                },
                Message::Response(_) => {}
            }
            // Checking only while no message is queued keeps the server from lagging behind rapid edits.
            while connection.receiver.is_empty()
                && let Some(uri) = self.pop_stale_uri()
            {
                let method = LspNotificationMethod::TextDocumentPublishDiagnostics.to_string();
                connection.sender.send(Notification::new(method, self.check_document(uri)).into())?;
            }
        }
        Ok(())
    }

    fn handle_notification(&mut self, method: LspNotificationMethod, params: Json) -> serde_json::Result<()> {
        let uri = match method {
            LspNotificationMethod::TextDocumentDidOpen => {
                let lsp::DidOpenTextDocumentParams { text_document } = serde_json::from_value(params)?;
                self.store_document(&text_document.uri, &text_document.text, text_document.version);
                text_document.uri
            }
            LspNotificationMethod::TextDocumentDidChange => {
                use lsp::TextDocumentContentChangeEvent::TextDocumentContentChangeWholeDocument;
                let lsp::DidChangeTextDocumentParams { text_document, content_changes } =
                    serde_json::from_value(params)?;
                // The server declares `TextDocumentSyncKind::Full`, so the last change has the entire text.
                let Some(TextDocumentContentChangeWholeDocument(change)) = content_changes.last() else {
                    return Ok(());
                };
                let uri = text_document.text_document_identifier.uri;
                self.store_document(&uri, &change.text, text_document.version);
                uri
            }
            LspNotificationMethod::TextDocumentDidClose => {
                let lsp::DidCloseTextDocumentParams { text_document } = serde_json::from_value(params)?;
                self.documents.remove(&text_document.uri);
                text_document.uri
            }
            LspNotificationMethod::TextDocumentDidSave => {
                serde_json::from_value::<lsp::DidSaveTextDocumentParams>(params)?.text_document.uri
            }
            LspNotificationMethod::WorkspaceDidChangeWatchedFiles => {
                self.invalidate_flows();
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.invalidate_flows();
        self.stale_uris.insert(uri.clone());
        self.last_edited_uri = Some(uri);
        Ok(())
    }

    fn store_document(&mut self, uri: &Uri, text: &str, version: i32) {
        if let Some(document) = LspDocument::new(uri, text, version) {
            self.documents.insert(uri.clone(), document);
        }
    }

    /// Marks every open flow as stale, because any of them may use the file that changed.
    fn invalidate_flows(&mut self) {
        let flows = self.documents.iter().filter(|(_, document)| document.is_flow());
        self.stale_uris.extend(flows.map(|(uri, _)| uri.clone()));
    }

    fn pop_stale_uri(&mut self) -> Option<Uri> {
        let last_edited_uri = self.last_edited_uri.as_ref().and_then(|uri| self.stale_uris.take(uri));
        last_edited_uri.or_else(|| self.stale_uris.pop_first())
    }

    fn build_project(&self) -> ProjectWorkspace<'_> {
        let overlay = self.documents.values().map(|document| (document.path.clone(), document.text.clone()));
        ProjectWorkspace::new(&self.package_sources, &LockedMcpServers).with_overlay(overlay.collect())
    }

    fn check_document(&self, uri: Uri) -> lsp::PublishDiagnosticsParams {
        let Some(document) = self.documents.get(&uri).filter(|document| document.is_flow()) else {
            return lsp::PublishDiagnosticsParams { uri, version: None, diagnostics: Vec::new() };
        };
        let diagnostics = weir_compiler::check_flow(&mut self.build_project(), &document.path);
        lsp::PublishDiagnosticsParams {
            uri,
            version: Some(document.version),
            diagnostics: diagnostics
                .iter()
                .map(|diagnostic| handlers::convert_diagnostic(document, diagnostic))
                .collect(),
        }
    }

    fn handle_request(&self, Request { id, method, params }: Request) -> Response {
        match method.as_str().into() {
            LspRequestMethod::TextDocumentCompletion => {
                dispatch_request::<lsp::CompletionRequest>(id, params, |params| {
                    let lsp::TextDocumentPositionParams { text_document, position } =
                        params.text_document_position_params;
                    self.query_document(&text_document.uri, |document, editor_document| {
                        Some(handlers::handle_completion(document, editor_document, position))
                    })
                })
            }
            LspRequestMethod::TextDocumentHover => dispatch_request::<lsp::HoverRequest>(id, params, |params| {
                let lsp::TextDocumentPositionParams { text_document, position } = params.text_document_position_params;
                self.query_document(&text_document.uri, |document, editor_document| {
                    handlers::handle_hover(document, editor_document, position)
                })
            }),
            LspRequestMethod::TextDocumentDefinition => {
                dispatch_request::<lsp::DefinitionRequest>(id, params, |params| {
                    let lsp::TextDocumentPositionParams { text_document, position } =
                        params.text_document_position_params;
                    self.query_document(&text_document.uri, |document, editor_document| {
                        handlers::handle_definition(document, editor_document, position)
                    })
                })
            }
            LspRequestMethod::TextDocumentCodeAction => {
                dispatch_request::<lsp::CodeActionRequest>(id, params, |params| {
                    self.query_document(&params.text_document.uri, |document, editor_document| {
                        Some(handlers::handle_code_action(document, editor_document, params.range))
                    })
                })
            }
            _ => Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("unknown method `{method}`")),
        }
    }

    /// Runs `query` on the document at `uri`. Returns `None` unless that document is an open YAML flow.
    fn query_document<T>(&self, uri: &Uri, query: impl FnOnce(&LspDocument, EditorDocument) -> Option<T>) -> Option<T> {
        let document = self.documents.get(uri).filter(|document| document.is_flow() && !document.is_script())?;
        query(
            document,
            EditorDocument { workspace: &mut self.build_project(), path: &document.path, text: &document.text },
        )
    }
}

/// Deserializes `params` as the parameters of `R`, and responds with the result of `handler`.
fn dispatch_request<R: lsp::Request>(
    id: RequestId,
    params: Json,
    handler: impl FnOnce(R::Params) -> R::Result,
) -> Response {
    match serde_json::from_value(params) {
        Ok(params) => Response::new_ok(id, handler(params)),
        Err(error) => {
            let message = format!("invalid parameters for `{}`: {error}", R::METHOD);
            Response::new_err(id, ErrorCode::InvalidParams as i32, message)
        }
    }
}
