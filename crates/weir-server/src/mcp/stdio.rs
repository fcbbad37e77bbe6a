//! The stdio transport, which detects whether a call's response was written to the client.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;
use rmcp::{
    RoleServer,
    model::{ClientNotification, ClientRequest, GetExtensions, JsonRpcMessage, RequestId},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{Empty, Stdin, Stdout},
    task::JoinHandle,
};

use super::{
    deduplication::InFlightCall,
    message_reader::{IncomingLine, MessageReader},
};

/// An extension of a `tools/call` request. The transport confirms the delivery of a call that the handler stores here.
#[derive(Clone, Default)]
pub(super) struct DeliverySlot(pub(super) Arc<OnceLock<Arc<InFlightCall>>>);

pub(super) struct StdioTransport {
    reader: MessageReader<Stdin>,
    writer: AsyncRwTransport<RoleServer, Empty, Stdout>,
    /// Writes the response to an invalid line. It is a task, because the future of `receive` may be dropped.
    error_response_task: Option<JoinHandle<io::Result<()>>>,
    slots_by_request: HashMap<RequestId, DeliverySlot>,
}

impl StdioTransport {
    pub(super) fn new() -> Self {
        let (stdin, stdout) = rmcp::transport::stdio();
        Self {
            reader: MessageReader::new(stdin),
            writer: AsyncRwTransport::new_server(tokio::io::empty(), stdout),
            error_response_task: None,
            slots_by_request: HashMap::default(),
        }
    }

    /// Returns the next valid message, and responds to each invalid line before it.
    async fn read_valid_message(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            if let Some(task) = &mut self.error_response_task {
                let _ = task.await;
                self.error_response_task = None;
            }
            match self.reader.read_message().await? {
                IncomingLine::Valid(message) => return Some(*message),
                IncomingLine::Invalid(response) => {
                    self.error_response_task = Some(tokio::spawn(self.writer.send(*response)));
                }
            }
        }
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: TxJsonRpcMessage<RoleServer>) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let request_id = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let slot = request_id.and_then(|id| self.slots_by_request.remove(id));
        let write_future = self.writer.send(message);
        async move {
            write_future.await?;
            if let Some(call) = slot.as_ref().and_then(|slot| slot.0.get()) {
                call.confirm_delivery();
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let mut message = self.read_valid_message().await;
        match &mut message {
            Some(JsonRpcMessage::Request(request)) if matches!(request.request, ClientRequest::CallToolRequest(_)) => {
                let slot = DeliverySlot::default();
                request.request.extensions_mut().insert(slot.clone());
                self.slots_by_request.insert(request.id.clone(), slot);
            }
            Some(JsonRpcMessage::Notification(notification)) => {
                if let ClientNotification::CancelledNotification(cancellation) = &notification.notification
                    && let Some(request_id) = &cancellation.params.request_id
                {
                    self.slots_by_request.remove(request_id);
                }
            }
            // After the end of input the calls have a few seconds to finish, but a restarted client retries at once.
            None => self.slots_by_request.values().filter_map(|slot| slot.0.get()).for_each(|call| call.record_drop()),
            Some(_) => {}
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.close().await
    }
}
