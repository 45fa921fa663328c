//! Task messages on RabbitMQ: a quorum queue for each pool; persistent, mandatory and confirmed.

use std::collections::HashSet;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions, QueueDeclareOptions,
    QueueDeleteOptions,
};
use lapin::protocol::{AMQPErrorKind, AMQPHardError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use phaseline_proto::tls::ClientTls;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};

use crate::acks::{self, Event};
use crate::{Delivery, Error, Message, check_name, dial};

const TRACE_HEADER: &str = "traceparent";
const NO_ANSWER: &str = "no answer in time";
const PERSISTENT: u8 = 2;
const HEARTBEAT_SECONDS: u16 = 10;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// A queue that fails every subscription for this long, on a broker that otherwise answers, is taken for dead.
const DEAD_QUEUE_AFTER: Duration = Duration::from_secs(15);
/// A queue that dies does not always tell its consumers, so one that is silent this long is subscribed to afresh.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
/// Longer than a deletion is waited for.
const REPAIR_LOCK_MILLIS: i32 = 45_000;

pub struct Broker {
    uri: AMQPUri,
    tls: ClientTls,
    namespace: String,
    /// Publishing and consuming have a connection each: a broker that blocks publishers stops reading their socket.
    publishing: Mutex<Option<Publishing>>,
    consuming: Mutex<Consuming>,
}

struct Publishing {
    connection: Arc<Connection>,
    channel: Channel,
    declared: HashSet<ShortString>,
}

#[derive(Default)]
struct Consuming {
    connection: Option<Connection>,
    queue_failing_since: Option<Instant>,
}

impl Broker {
    pub fn new(url: &str, namespace: &str, tls: ClientTls) -> Result<Self, Error> {
        check_name("namespace", namespace)?;
        // The parser's own message would repeat the password.
        let mut uri: AMQPUri = url.parse().map_err(|_| {
            Error::Setting("the broker's URL is not valid; write it as amqp://USER:PASSWORD@HOST:5672/%2f".into())
        })?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        dial::check(&uri, &tls).map_err(Error::Setting)?;
        Ok(Self { uri, tls, namespace: namespace.into(), publishing: Mutex::default(), consuming: Mutex::default() })
    }

    pub async fn publish(&self, pool: &str, message: &Message) -> Result<(), Error> {
        let queue = self.queue_name(pool);
        let (connection, channel) = {
            // Time spent in line does not count, or after a stall each publisher would get too little to connect.
            let mut slot = self.publishing.lock().await;
            self.in_time(self.publishing_channel(&mut slot, &queue)).await?
        };
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        if let Some(traceparent) = &message.traceparent {
            let mut headers = FieldTable::default();
            headers.insert(TRACE_HEADER.into(), AMQPValue::LongString(traceparent.as_str().into()));
            properties = properties.with_headers(headers);
        }
        let body = serde_json::to_vec(message).expect("a message is plain data");
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let mut confirmed =
            pin!(async { channel.basic_publish("".into(), queue.clone(), options, &body, properties).await?.await });
        let failure = loop {
            match timeout(ANSWER_TIMEOUT, &mut confirmed).await {
                Ok(Ok(Confirmation::Ack(None))) => return Ok(()),
                Ok(Ok(_)) => break self.error(format_args!("the queue {queue} did not take a message")),
                Ok(Err(error)) => break self.error(error),
                // Giving up would only leave a copy in the socket.
                Err(_) if connection.status().blocked() && channel.status().connected() => {}
                Err(_) => break self.error(NO_ANSWER),
            }
        };
        // The queue may have been deleted, so the next publish starts afresh and declares it again.
        self.publishing.lock().await.take_if(|current| Arc::ptr_eq(&current.connection, &connection));
        Err(failure)
    }

    pub async fn subscribe(self: &Arc<Self>, pool: &str, prefetch: u16) -> Result<Subscription, Error> {
        let (queue, mut consuming) = (self.queue_name(pool), self.consuming.lock().await);
        let connection = match consuming.connection.take().filter(|connection| connection.status().connected()) {
            Some(connection) => connection,
            None => self.in_time(self.connect("worker")).await?,
        };
        let channel = self.in_time(connection.create_channel()).await?;
        if consuming.queue_failing_since.take_if(|since| since.elapsed() > DEAD_QUEUE_AFTER).is_some() {
            self.delete_dead(&channel, &queue).await?;
        }
        let asked_at = Instant::now();
        let consume = async {
            declare(&channel, &queue).await?;
            channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
            channel.basic_consume(queue, "".into(), BasicConsumeOptions::default(), FieldTable::default()).await
        };
        let consumer = timeout(ANSWER_TIMEOUT, consume).await;
        let queue_failed = consumer.as_ref().map_or(true, |answer| answer.as_ref().is_err_and(is_internal));
        consuming.queue_failing_since = queue_failed.then(|| consuming.queue_failing_since.unwrap_or(asked_at));
        let consumer = consumer.map_err(|_| self.error(NO_ANSWER))?.map_err(|error| self.error(error))?;
        consuming.connection = Some(connection);
        let (acks, events) = mpsc::unbounded_channel();
        tokio::spawn(acks::run(channel, prefetch, events));
        Ok(Subscription { consumer, acks, broker: self.clone(), pool: pool.into(), prefetch })
    }

    /// A quorum queue never elects a leader again if it lost most of its nodes, or if the broker was killed just after
    /// making it. Its messages are not the truth, and will be sent again.
    async fn delete_dead(&self, channel: &Channel, queue: &ShortString) -> Result<(), Error> {
        // Of two deletions at once, the second can strike the queue's successor and leave its name unusable until the
        // broker restarts. So an exclusive queue serves as a lock, and a worker that finds it taken waits afresh.
        let mut arguments = FieldTable::default();
        arguments.insert("x-expires".into(), AMQPValue::LongInt(REPAIR_LOCK_MILLIS));
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        self.in_time(channel.queue_declare(format!("{queue}:repair").into(), exclusive, arguments)).await?;
        let deleting = channel.queue_delete(queue.clone(), QueueDeleteOptions::default());
        timeout(4 * ANSWER_TIMEOUT, deleting).await.map_err(|e| self.error(e))?.map_err(|e| self.error(e))?;
        tracing::warn!("the queue {queue} had stopped answering, so it was deleted and is declared again");
        Ok(())
    }

    async fn publishing_channel(
        &self,
        slot: &mut Option<Publishing>,
        queue: &ShortString,
    ) -> lapin::Result<(Arc<Connection>, Channel)> {
        let mut publishing = match slot.take().filter(|publishing| publishing.channel.status().connected()) {
            Some(publishing) => publishing,
            None => {
                let connection = Arc::new(self.connect("coordinator").await?);
                let channel = connection.create_channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                Publishing { connection, channel, declared: HashSet::new() }
            }
        };
        if !publishing.declared.contains(queue) {
            declare(&publishing.channel, queue).await?;
            publishing.declared.insert(queue.clone());
        }
        let publishing = slot.insert(publishing);
        Ok((publishing.connection.clone(), publishing.channel.clone()))
    }

    async fn connect(&self, role: &str) -> lapin::Result<Connection> {
        let properties = ConnectionProperties::default().with_connection_name(format!("phaseline {role}").into());
        dial::connect(&self.uri, &self.tls, properties).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        timeout(ANSWER_TIMEOUT, work).await.map_err(|_| self.error(NO_ANSWER))?.map_err(|error| self.error(error))
    }

    pub fn queue_name(&self, pool: &str) -> ShortString {
        format!("{}.v1.{pool}", self.namespace).into()
    }

    fn error(&self, problem: impl Display) -> Error {
        let address = format!("{}:{}", self.uri.authority.host, self.uri.authority.port);
        Error::Broker { address, problem: problem.to_string() }
    }
}

/// A fault within the broker, as opposed to a refusal or a lost connection.
fn is_internal(error: &lapin::Error) -> bool {
    let internal = AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR);
    matches!(error.kind(), lapin::ErrorKind::ProtocolError(error) if *error.kind() == internal)
}

async fn declare(channel: &Channel, queue: &ShortString) -> lapin::Result<()> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    // RabbitMQ 4 drops a message after 20 deliveries by default, and only it takes -1 for no limit.
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
    channel.queue_declare(queue.clone(), QueueDeclareOptions::durable(), arguments).await.map(drop)
}

pub struct Subscription {
    consumer: Consumer,
    acks: mpsc::UnboundedSender<Event>,
    broker: Arc<Broker>,
    pool: String,
    prefetch: u16,
}

impl Subscription {
    pub async fn next(&mut self) -> Result<Delivery, Error> {
        loop {
            let Ok(delivery) = timeout(LONGEST_SILENCE, self.consumer.next()).await else {
                *self = self.broker.subscribe(&self.pool, self.prefetch).await?;
                continue;
            };
            let delivery = delivery.ok_or_else(|| self.broker.error("the subscription ended"))?;
            let delivery = delivery.map_err(|error| self.broker.error(error))?;
            let Ok(mut message) = serde_json::from_slice::<Message>(&delivery.data) else {
                tracing::warn!("dropped a message that is not a task");
                let _ = delivery.acker.ack(Default::default()).await;
                continue;
            };
            let header = delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get(TRACE_HEADER));
            message.traceparent = header.and_then(AMQPValue::as_long_string).map(ToString::to_string);
            let _ = self.acks.send(Event::Delivered(delivery.delivery_tag));
            return Ok(Delivery { message, acker: Some((self.acks.clone(), delivery.delivery_tag)) });
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _ = self.acks.send(Event::Unsubscribed);
    }
}
