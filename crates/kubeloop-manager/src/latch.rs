use tokio_util::sync::CancellationToken;

/// Something that happens once, and can be waited for. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Latch(CancellationToken);

impl Latch {
    pub(crate) fn open(&self) {
        self.0.cancel();
    }

    /// Opens it when the result is dropped, even by a panic.
    pub(crate) fn open_on_drop(&self) -> impl Sized + use<> {
        self.0.clone().drop_guard()
    }

    pub(crate) async fn opened(&self) {
        self.0.cancelled().await;
    }
}
