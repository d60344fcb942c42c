//! Streams that the embedder supplies, which are served like accepted connections.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::newcomers::Control;
use super::records::MAX_TRANSFER;
use super::redirects::ConnectionId;
use super::services::Services;
use super::stream::Stream;
use crate::net::tasks::Tasks;
use crate::rpc::StreamClient;

pub(crate) trait AnyStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> AnyStream for S {}

impl Stream for Box<dyn AnyStream> {}

pub(crate) struct Given {
    pub stream: Box<dyn AnyStream>,
    pub client: StreamClient,
    /// Told when it has been served to its end, and dropped if it is turned away.
    pub served: oneshot::Sender<()>,
}

impl Given {
    pub(super) async fn serve(
        self,
        id: ConnectionId,
        control: Arc<Control>,
        services: Arc<Services>,
        tasks: Tasks,
    ) {
        let peer = self.client.into_peer(&services.dispatcher, MAX_TRANSFER);
        let serving = Box::pin(Connection::new(self.stream, peer, id, control, services).serve());
        if let Tasks::Pool(executor) = tasks {
            executor.spawn(serving).await;
        } else {
            serving.await;
        }
        self.served.send(()).ok();
    }
}
