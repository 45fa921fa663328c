//! Why an attempt failed, and what it left behind.

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// What went wrong, where, and what to do.
    pub message: String,
    /// The database's own code, such as a SQLSTATE.
    pub code: Option<String>,
    /// Trying again may help: a lost connection, a deadlock, a busy server.
    pub transient: bool,
    pub effect: Effect,
    pub place: Option<Box<SqlPlace>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    Sql,
    Data,
    /// A `check` found rows.
    Check,
    Connection,
    /// The work was told to stop. Its caller knows why.
    Stopped,
    Internal,
}

/// What a failed attempt did to its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing, and nothing can follow.
    None,
    /// Some statements were committed.
    Partial,
    /// It may have committed, or its session may still be running: the attempt must be settled.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SqlPlace {
    /// From 0.
    pub statement: usize,
    /// In bytes, within the text that was sent.
    pub offset: Option<usize>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), code: None, transient: false, effect: Effect::None, place: None }
    }

    pub fn sql(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Sql, message)
    }

    pub fn data(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Data, message)
    }

    pub fn connection(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Connection, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Internal, message)
    }

    pub fn stopped() -> Self {
        Self::new(FailureKind::Stopped, "stopped")
    }

    #[must_use]
    pub fn transient(self) -> Self {
        Self { transient: true, ..self }
    }

    /// The row that the message starts by naming, from 1.
    pub fn row(&self) -> Option<u64> {
        self.split_row().map(|(row, _)| row)
    }

    /// Names `row` at the start of the message, in place of any other.
    #[must_use]
    pub fn in_row(self, row: u64) -> Self {
        self.in_place(&format!("row {row}"))
    }

    /// Names `place`, such as a file's line, at the start of the message, in place of any row.
    #[must_use]
    pub fn in_place(self, place: &str) -> Self {
        let message = match self.split_row() {
            Some((_, rest)) => format!("{place}{rest}"),
            None => format!("{place}: {self}"),
        };
        Self { message, ..self }
    }

    fn split_row(&self) -> Option<(u64, &str)> {
        let after = self.message.strip_prefix("row ")?;
        let (number, rest) = after.split_at(after.find([':', ','])?);
        Some((number.parse().ok()?, rest))
    }

    #[must_use]
    pub fn at(self, statement: usize, offset: Option<usize>) -> Self {
        Self { place: Some(Box::new(SqlPlace { statement, offset })), ..self }
    }
}
