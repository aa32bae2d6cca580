//! The plugin's routes over HTTP.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::anyhow;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::reply::{Failure, JSON, Pairs, with_type};
use super::state::Shared;
use crate::views::api::{ROUTES, Route};

pub fn router() -> Router<Arc<Shared>> {
    ROUTES.iter().fold(Router::new(), |router, route| {
        router.route(route.path, get(move |State(shared), Pairs(params)| answer(route, shared, params)))
    })
}

async fn answer(
    route: &'static Route,
    shared: Arc<Shared>,
    mut params: Vec<(String, String)>,
) -> Result<Response, Failure> {
    // Dashboards add parameters of their own to get past caches.
    params.retain(|(name, _)| route.params().any(|param| param.name == name));
    if route.streams() {
        return streamed(route, shared, params).await;
    }
    let json = shared.answer(format!("{} {params:?}", route.path), move |lake| {
        let mut json = Vec::new();
        route.answer(lake, &params, &mut json).map(|()| json)
    });
    Ok(with_type(JSON, json.await?))
}

/// Hands what is written to a response's body, and waits while the client is slow.
struct Pipe(mpsc::Sender<Result<Bytes, Failure>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A failure before the first byte gets its status. A later one breaks the connection, so that no client takes a part
/// for the whole.
async fn streamed(
    route: &'static Route,
    shared: Arc<Shared>,
    params: Vec<(String, String)>,
) -> Result<Response, Failure> {
    let (sender, mut receiver) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut pipe = Pipe(sender);
        let written = catch_unwind(AssertUnwindSafe(|| route.answer(&shared.lake()?, &params, &mut pipe)));
        if let Err(error) = written.unwrap_or_else(|_| Err(anyhow!("building the answer panicked")))
            && !pipe.0.is_closed()
        {
            let _ = pipe.0.blocking_send(Err(shared.failure(&error)));
        }
    });
    let first = receiver.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
    let chunks = stream::iter(first.map(Ok)).chain(rest).map_err(|Failure(_, message)| io::Error::other(message));
    Ok(with_type(JSON, Body::from_stream(chunks.fuse())))
}
