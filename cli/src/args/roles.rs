//! The settings of coordinators and workers, wherever they run.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::tls::{BrokerTls, CallingTls, ServingTls};
use super::{Command, Home};

#[derive(Args)]
pub struct Capacity {
    /// Steps at once
    #[arg(long, env = "PHASELINE_SLOTS", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub slots: u16,
    /// Memory for the built-in engine, shared by the slots: 512MiB, 4GiB [default: half of the container's or machine's]
    #[arg(long, env = "PHASELINE_MEMORY_LIMIT", value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
}

impl Capacity {
    /// The other half is for what the engine does not count: files being read and written, and drivers.
    pub fn memory_limit(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| {
            let total = sysinfo::System::new().ok().map(|mut system| {
                system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
                system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
            });
            // Nothing is known where /proc is hidden.
            total.filter(|total| *total > 0).map_or(1 << 30, |total| usize::try_from(total / 2).unwrap_or(usize::MAX))
        })
    }
}

#[derive(Args)]
pub struct Logging {
    /// How log lines are written [default: text on a terminal, and otherwise json]
    #[arg(long, env = "PHASELINE_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

impl Command {
    pub fn log_format(&self) -> LogFormat {
        let (Self::Dev(Dev { logging, .. })
        | Self::Coordinator(Coordinator { logging, .. })
        | Self::Worker(Worker { logging, .. })) = self
        else {
            return LogFormat::Text;
        };
        logging.log_format.unwrap_or(if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json })
    }
}

#[derive(Args)]
pub struct Keeping {
    /// How long an ended job is kept, with its logs, files, idempotency key and receipts
    #[arg(long, env = "PHASELINE_RETENTION", default_value = "14d", value_name = "TIME", value_parser = at_least_a_second)]
    pub retention: Duration,
    /// How long to try to settle a lost attempt before it is in doubt
    #[arg(long, env = "PHASELINE_SETTLE_TIMEOUT", default_value = "15m", value_name = "TIME", value_parser = at_least_a_second)]
    pub settle_timeout: Duration,
}

#[derive(Args)]
pub struct Listen {
    /// The address for gRPC
    #[arg(long, env = "PHASELINE_LISTEN", default_value = "127.0.0.1:7450", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// The address for the HTTP API, /healthz, /readyz and /metrics
    #[arg(long, env = "PHASELINE_HTTP_LISTEN", default_value = "127.0.0.1:7451", value_name = "ADDRESS", value_parser = address)]
    pub http_listen: SocketAddr,
    #[command(flatten)]
    pub tls: ServingTls,
    /// Serve beyond loopback without TLS, though tokens and connection secrets then travel unencrypted
    #[arg(long, env = "PHASELINE_ALLOW_PLAINTEXT", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_plaintext: bool,
    /// How long a gRPC connection takes new calls, so that callers spread over the coordinators behind one address
    #[arg(long, env = "PHASELINE_CONNECTION_AGE", default_value = "1m", value_name = "TIME", value_parser = at_least_a_second)]
    pub connection_age: Duration,
}

#[derive(Args)]
pub struct Cluster {
    /// RabbitMQ: amqp://USER:PASSWORD@HOST:5672/%2f, or amqps:// for TLS
    #[arg(long, env = "PHASELINE_AMQP_URL", hide_env_values = true, value_name = "URL")]
    pub amqp_url: String,
    #[command(flatten)]
    pub amqp_tls: BrokerTls,
    /// The dataset store, which all coordinators and workers share: file:///PATH, or an s3, gs or az URL
    #[arg(long, env = "PHASELINE_DATA_URL", hide_env_values = true, value_name = "URL")]
    pub data_url: String,
    /// The token that workers use. Of several, comma-separated, a worker shows the first and a coordinator takes any
    #[arg(long, env = "PHASELINE_WORKER_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub worker_token: String,
    /// The prefix of the queues, so that installations can share a broker
    #[arg(long, env = "PHASELINE_NAMESPACE", default_value = "phaseline")]
    pub namespace: String,
}

#[derive(Args)]
pub struct Coordinator {
    /// The state database: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "PHASELINE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: String,
    /// Encrypts secrets: 64 hex digits. During a rotation, the new key, a comma and the old one
    #[arg(long, env = "PHASELINE_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    pub secret_key: String,
    /// The owner's token, which makes projects and their first tokens
    #[arg(long, env = "PHASELINE_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: String,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub listen: Listen,
    /// How long a worker may be silent before its attempts count as lost
    #[arg(long, env = "PHASELINE_LEASE", default_value = "30s", value_name = "TIME", value_parser = at_least_a_second)]
    pub lease: Duration,
    /// How long to go on serving after a signal to stop, not ready, so that load balancers can turn away
    #[arg(long, env = "PHASELINE_SHUTDOWN_DELAY", default_value = "3s", value_name = "TIME", value_parser = phaseline_spec::parse_duration)]
    pub shutdown_delay: Duration,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub keeping: Keeping,
}

#[derive(Args)]
pub struct Worker {
    /// Coordinators, comma-separated
    #[arg(long, env = "PHASELINE_URL", default_value = crate::client::DEFAULT_URL)]
    pub url: String,
    #[command(flatten)]
    pub tls: CallingTls,
    #[command(flatten)]
    pub cluster: Cluster,
    /// Run the jobs of this pool
    #[arg(long, env = "PHASELINE_POOL", default_value = "default")]
    pub pool: String,
    #[command(flatten)]
    pub capacity: Capacity,
    /// An address for /healthz, /readyz and /metrics [default: none]
    #[arg(long, env = "PHASELINE_HTTP_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub http_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Args)]
pub struct Dev {
    /// The token that clients use [default: one kept in the home folder, where the command finds it]
    #[arg(long, env = "PHASELINE_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub keeping: Keeping,
    #[command(flatten)]
    pub home: Home,
    #[command(flatten)]
    pub logging: Logging,
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let duration = phaseline_spec::parse_duration(text)?;
    if duration < Duration::from_secs(1) { Err("it must be a second or more".into()) } else { Ok(duration) }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write it as HOST:PORT, such as 127.0.0.1:7450".into())
}

fn size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim().trim_end_matches('b') {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "ki" => 1024.0,
        "mi" => 1024.0 * 1024.0,
        "gi" => 1024.0 * 1024.0 * 1024.0,
        _ => 0.0,
    };
    let bytes = number.parse::<f64>().map_or(0, |number| (number * unit) as usize);
    if bytes < 1 << 20 { Err("write a size of 1MiB or more, such as 512MiB or 4GiB".into()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_and_kubernetes_write_them() {
        for (text, bytes) in [("512MiB", 512 << 20), ("1.5Gi", 3 << 29), ("2 GB", 2_000_000_000), ("4194304", 4 << 20)]
        {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(["512", "lots", "1TiBB", ""].into_iter().all(|text| size(text).is_err()));
    }
}
