//! Work that runs on the main thread, for as long as someone waits for it.

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// Dropping this cancels the work.
pub struct Pending<T>(AbortOnDropHandle<T>);

impl<T: Send + 'static> Pending<T> {
    pub fn on(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(runtime.spawn(work)))
    }

    /// On the thread that calls this.
    pub fn here(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self::on(&Handle::current(), work)
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut std::task::Context) -> std::task::Poll<T> {
        // It fails only where the process is ending: the main thread has stopped, or something panicked.
        match std::pin::Pin::new(&mut self.0).poll(context) {
            std::task::Poll::Ready(Ok(value)) => std::task::Poll::Ready(value),
            _ => std::task::Poll::Pending,
        }
    }
}
