//! Requests to stop, from a terminal or from a supervisor.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{Signal, SignalKind, signal};

static INTERRUPT_IS_TAKEN: AtomicBool = AtomicBool::new(false);
static TERMINATE_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// From its making on, these signals no longer end the process by themselves.
pub struct Signals {
    each_time: Vec<Signal>,
    hang_up: Option<Signal>,
}

impl Signals {
    pub fn interrupt() -> std::io::Result<Self> {
        INTERRUPT_IS_TAKEN.store(true, Ordering::Relaxed);
        Ok(Self { each_time: vec![signal(SignalKind::interrupt())?], hang_up: None })
    }

    pub fn interrupt_or_terminate() -> std::io::Result<Self> {
        let mut signals = Self::interrupt()?;
        TERMINATE_IS_TAKEN.store(true, Ordering::Relaxed);
        signals.each_time.push(signal(SignalKind::terminate())?);
        Ok(signals)
    }

    /// A hang-up counts only as the first signal, since a terminal that closes may send two.
    pub fn or_hang_up(self) -> std::io::Result<Self> {
        Ok(Self { hang_up: heeds_hang_up().then(|| signal(SignalKind::hangup())).transpose()?, ..self })
    }

    pub async fn next(&mut self) {
        let signals = self.each_time.iter_mut().chain(&mut self.hang_up);
        futures::future::select_all(signals.map(|signal| Box::pin(signal.recv()))).await;
        self.hang_up = None;
    }
}

/// Not under `nohup`, which a handler would undo. Only Linux tells; but `nohup` never leaves a terminal for the errors.
fn heeds_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or_else(|| std::io::stderr().is_terminal(), |ignored| ignored & 1 == 0)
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
