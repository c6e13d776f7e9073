use std::{io, sync::Arc};

use parking_lot::Mutex;

/// What this thread logs, by default at warning level and above. So a test that uses it runs on one thread.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> (Self, impl Sized) {
        Self::capture_from(tracing::Level::WARN)
    }

    pub(crate) fn capture_from(level: tracing::Level) -> (Self, impl Sized) {
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(level);
        let subscriber = subscriber.with_writer(move || writer.clone()).finish();
        // With a single dispatcher, tracing lets a test on another thread cache a call site as disabled.
        let second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
        (log, (second, tracing::subscriber::set_default(subscriber)))
    }

    pub(crate) fn lines_with(&self, parts: &[&str]) -> usize {
        self.find(parts).len()
    }

    pub(crate) fn find(&self, parts: &[&str]) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0.lock()).into_owned();
        let lines = text.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        lines.map(Into::into).collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
