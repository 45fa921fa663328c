//! Requests to stop, from a terminal or from a supervisor.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{Signal, SignalKind, signal};

static INTERRUPT_IS_TAKEN: AtomicBool = AtomicBool::new(false);
static TERMINATE_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// From its making on, these signals no longer end the process by themselves.
pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn interrupt() -> std::io::Result<Self> {
        INTERRUPT_IS_TAKEN.store(true, Ordering::Relaxed);
        Ok(Self(vec![signal(SignalKind::interrupt())?]))
    }

    pub fn interrupt_or_terminate() -> std::io::Result<Self> {
        let mut signals = Self::interrupt()?;
        TERMINATE_IS_TAKEN.store(true, Ordering::Relaxed);
        signals.0.push(signal(SignalKind::terminate())?);
        Ok(signals)
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// No signal ends a container's first process by itself, so this does it for those that no [`Signals`] has taken.
pub async fn end_process_one() {
    let end_on = async |kind: SignalKind, is_taken: &AtomicBool| {
        if let Ok(mut signal) = signal(kind)
            && signal.recv().await.is_some()
            && !is_taken.load(Ordering::Relaxed)
        {
            std::process::exit(128 + kind.as_raw_value());
        }
    };
    if std::process::id() == 1 {
        tokio::join!(
            end_on(SignalKind::interrupt(), &INTERRUPT_IS_TAKEN),
            end_on(SignalKind::terminate(), &TERMINATE_IS_TAKEN)
        );
    }
}
