//! How the command ends.

use console::style;
use phaseline_proto::v1::State;

use crate::display::printable;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Succeeded = 0,
    Failed = 1,
    Refused = 2,
    /// The job could not be followed to its end, and may still run.
    Unknown = 3,
    Cancelled = 130,
}

impl From<State> for Exit {
    fn from(state: State) -> Self {
        match state {
            State::Failed => Self::Failed,
            State::Cancelled => Self::Cancelled,
            _ => Self::Succeeded,
        }
    }
}

/// Any error makes one, as a refusal.
#[derive(Debug)]
pub struct Problem {
    exit: Exit,
    /// Ready to print.
    text: String,
}

impl Problem {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self::rendered(format!("{}: {}\n", style("error").red().bold().for_stderr(), printable(message.as_ref())))
    }

    pub fn rendered(text: String) -> Self {
        Self { exit: Exit::Refused, text }
    }

    /// For a problem that arises once a job has been accepted.
    #[must_use]
    pub fn after_start(self) -> Self {
        Self { exit: Exit::Failed, ..self }
    }

    /// For a problem that says nothing about how the job ends.
    #[must_use]
    pub fn with_no_outcome(self) -> Self {
        Self { exit: Exit::Unknown, ..self }
    }

    pub fn report(self) -> Exit {
        crate::display::to_stderr(&crate::slips::masked(&self.text));
        self.exit
    }
}

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        // Many libraries repeat their cause in their own message.
        let mut message = String::new();
        for cause in error.into().chain().map(ToString::to_string) {
            if !message.contains(&cause) {
                message.extend([if message.is_empty() { "" } else { ": " }, &cause]);
            }
        }
        Self::new(message)
    }
}
