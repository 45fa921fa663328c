//! Task messages, on RabbitMQ or within one process.
//!
//! A message only says that a task can be claimed. The coordinator's database holds the truth, so a lost message is
//! sent again and a duplicate is harmless.

mod acks;
mod dial;
mod in_process;
mod rabbit;

use std::sync::Arc;

use phaseline_proto::tls::ClientTls;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// Ids and trace context only: never SQL or a secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub project: String,
    pub job: String,
    pub step: u32,
    /// Tells a step's tasks apart.
    pub serial: u32,
    /// Travels as a header.
    #[serde(skip)]
    pub traceparent: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error("RabbitMQ at {address}: {problem}")]
    Broker { address: String, problem: String },
}

#[derive(Clone, Copy)]
pub enum Operation {
    Send,
    Process,
}

#[derive(Clone)]
pub struct Queue(Kind);

#[derive(Clone)]
enum Kind {
    Rabbit(Arc<rabbit::Broker>),
    InProcess(Arc<in_process::Channel>),
}

impl Queue {
    /// Connects on first use, and again after every failure.
    pub fn rabbit(url: &str, namespace: &str, tls: ClientTls) -> Result<Self, Error> {
        Ok(Self(Kind::Rabbit(Arc::new(rabbit::Broker::new(url, namespace, tls)?))))
    }

    /// One queue for all pools.
    pub fn in_process() -> Self {
        Self(Kind::InProcess(Arc::default()))
    }

    /// A child of the message's span, after OpenTelemetry's conventions.
    pub fn span(&self, operation: Operation, pool: &str, message: &Message) -> tracing::Span {
        let (operation, kind) = match operation {
            Operation::Send => ("send", "producer"),
            Operation::Process => ("process", "consumer"),
        };
        let routing_key = || match &self.0 {
            Kind::Rabbit(broker) => Some(broker.queue_name(pool).to_string()),
            Kind::InProcess(_) => None,
        };
        let destination = || routing_key().unwrap_or_else(|| "tasks".into());
        // A job that came with no trace starts none for each of its tasks.
        let Some(parent) = &message.traceparent else { return tracing::Span::none() };
        let span = tracing::info_span!(
            "message",
            otel.name = format!("{operation} {}", destination()),
            otel.kind = kind,
            messaging.system = if matches!(self.0, Kind::Rabbit(_)) { "rabbitmq" } else { "in_process" },
            messaging.operation.name = operation,
            messaging.operation.type = operation,
            messaging.destination.name = destination(),
            messaging.rabbitmq.destination.routing_key = routing_key(),
            phaseline.job.id = message.job,
        );
        phaseline_proto::trace::child_of(Some(parent), span)
    }

    /// Returns once the broker has stored the message. Waits for as long as the broker blocks publishers.
    pub async fn publish(&self, pool: &str, message: &Message) -> Result<(), Error> {
        match &self.0 {
            Kind::Rabbit(broker) => broker.publish(pool, message).await,
            Kind::InProcess(channel) => {
                channel.send(message.clone());
                Ok(())
            }
        }
    }

    /// At most `prefetch` messages are held unacknowledged. Dropping the subscription hands them back.
    pub async fn subscribe(&self, pool: &str, prefetch: u16) -> Result<Subscription, Error> {
        Ok(Subscription(match &self.0 {
            Kind::Rabbit(broker) => Source::Rabbit(Box::new(broker.subscribe(pool, prefetch).await?)),
            Kind::InProcess(channel) => Source::InProcess(channel.clone()),
        }))
    }
}

pub struct Subscription(Source);

enum Source {
    Rabbit(Box<rabbit::Subscription>),
    InProcess(Arc<in_process::Channel>),
}

impl Subscription {
    /// After an error, subscribe again. Dropping the future loses no message.
    pub async fn next(&mut self) -> Result<Delivery, Error> {
        match &mut self.0 {
            Source::Rabbit(subscription) => subscription.next().await,
            Source::InProcess(channel) => Ok(Delivery { message: channel.receive().await, acker: None }),
        }
    }
}

pub struct Delivery {
    pub message: Message,
    acker: Option<(mpsc::UnboundedSender<acks::Event>, u64)>,
}

impl Delivery {
    /// The broker hears of it a moment later, with others.
    pub fn ack(self) {
        if let Some((acks, tag)) = self.acker {
            // If the channel has closed, the message comes again and is dropped as a duplicate.
            let _ = acks.send(acks::Event::Done(tag));
        }
    }
}

/// Checks a namespace or a pool, which become part of a queue's name.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if plain && (1..=100).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::Setting(format!("the {what} `{name}` must be 1 to 100 letters, digits, `-`, `_` or `.`")))
}
