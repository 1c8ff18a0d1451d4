//! Accepts connections, and keeps idle ones from using up the process's descriptors.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Past this many, each new connection closes the oldest, so a probe is always answered.
const MAX_CONNECTIONS: usize = 128;
/// How long a connection may go without a whole request. It is longer than common scrape intervals.
const IDLE_LIMIT: Duration = Duration::from_secs(75);

pub async fn serve(listener: TcpListener, routes: Router) {
    let mut open: VecDeque<AbortOnDropHandle<hyper::Result<()>>> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        let Ok((stream, _)) = accepted else {
            // The descriptors may have run out, and these are the ones that can be spared.
            open.pop_front();
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front();
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        // A connection that was closed frees its descriptor only once its task has run.
        tokio::task::yield_now().await;
    }
}
