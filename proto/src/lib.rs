//! The `phaseline.v1` protocol: generated messages, clients and servers, and what both ends of a call share.

mod channel;
pub mod json;
pub mod link;
pub mod outage;
pub mod refusal;
pub mod tls;
pub mod trace;
pub mod units;

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("phaseline.v1");
}

/// The encoded descriptors, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest request that a coordinator takes. Larger files go through `UploadFile`.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The metadata in which the owner's token names a project.
pub const PROJECT_HEADER: &str = "phaseline-project";

/// The size of the pieces in which files travel.
pub const CHUNK_BYTES: usize = 1 << 20;

/// The `code` of an error that a vanished worker caused.
pub const WORKER_LOST: &str = "worker_lost";

/// Protobuf cannot tell such a value from an absent one, and stored JSON leaves it out.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn instant(stamp: Option<prost_types::Timestamp>) -> Option<jiff::Timestamp> {
    stamp.and_then(|stamp| jiff::Timestamp::new(stamp.seconds, stamp.nanos).ok())
}

impl v1::State {
    /// As the report spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Unspecified | Self::Queued | Self::Running)
    }
}

impl v1::Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "none",
            Self::Viewer => "viewer",
            Self::Runner => "runner",
            Self::Editor => "editor",
            Self::Admin => "admin",
        }
    }
}

impl v1::Success {
    /// Of a step whose `rows` went straight to the next.
    #[must_use]
    pub fn streamed(self, rows: u64) -> Self {
        Self { rows, chain: Some(v1::Chain { streamed: true, ..Default::default() }.into()), ..self }
    }

    pub fn is_streamed(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| chain.streamed)
    }
}

impl v1::ErrorKind {
    /// As the report spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
            Self::Data => "data",
            Self::Check => "check",
            Self::Connection => "connection",
            Self::Timeout => "timeout",
            Self::Upstream => "upstream",
            Self::InDoubt => "in_doubt",
            Self::Internal | Self::Unspecified => "internal",
        }
    }
}

impl v1::Error {
    pub fn new(kind: v1::ErrorKind, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), message: message.into(), ..Self::default() }
    }
}

impl v1::Job {
    /// Where its duration counts from: its start, moved on by the time between its runs.
    pub fn timed_from(&self) -> Option<prost_types::Timestamp> {
        let start = instant(self.started_at)?.checked_add(std::time::Duration::from_micros(self.idle_micros)).ok()?;
        Some(prost_types::Timestamp { seconds: start.as_second(), nanos: start.subsec_nanosecond() })
    }

    pub fn steps(&self) -> impl Iterator<Item = &v1::Step> {
        self.phases.iter().flat_map(|phase| &phase.steps)
    }
}
