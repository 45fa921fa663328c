//! Webhooks, and the messages that wait for them.

use phaseline_proto::v1::State;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Change, Dialect, Result, Store, json, keys, optional_time, query};
use crate::time::Time;

const COLUMNS: &str = "id, project, name, sealed";

/// The ends of a job that a webhook is told of.
#[derive(Debug, Clone, Copy)]
pub struct States(pub(super) i64);

impl States {
    pub const ALL: [State; 3] = [State::Succeeded, State::Failed, State::Cancelled];

    pub fn of(states: &[State]) -> Self {
        Self(states.iter().fold(0, |bits, &state| bits | 1 << state as i32))
    }

    pub fn has(self, state: State) -> bool {
        self.0 & Self::of(&[state]).0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = State> {
        Self::ALL.into_iter().filter(move |&state| self.has(state))
    }
}

pub struct StoredWebhook {
    pub id: i64,
    pub project: String,
    pub name: String,
    pub sealed: String,
}

impl StoredWebhook {
    fn from_row(row: &AnyRow) -> Result<Self> {
        Ok(Self { id: row.try_get(0)?, project: row.try_get(1)?, name: row.try_get(2)?, sealed: row.try_get(3)? })
    }
}

/// A webhook, and how it is doing.
pub struct Listed {
    pub webhook: StoredWebhook,
    pub states: States,
    pub fingerprint: Option<String>,
    pub tried_at: Option<Time>,
    pub problem: String,
    pub given_up: i64,
    pub given_up_at: Option<Time>,
    pub pending: i64,
}

pub struct Message {
    pub id: String,
    pub body: String,
    /// With the one under way. It fences the lease.
    pub tries: i64,
}

pub(super) fn insert_messages(dialect: Dialect, condition: &str) -> String {
    dialect.insert("webhook_messages", "#webhook_id, id, body, #queued_at, #due_at", condition, "")
}

impl Store {
    pub async fn webhooks(&self, project: &str) -> Result<Vec<Listed>> {
        let sql = format!(
            "SELECT {COLUMNS}, states, fingerprint, tried_at, problem, given_up, given_up_at,
                    (SELECT count(*) FROM webhook_messages WHERE webhook_id = webhooks.id)
             FROM webhooks WHERE project = $1 ORDER BY name"
        );
        let listed = |row: &AnyRow| {
            Ok(Listed {
                webhook: StoredWebhook::from_row(row)?,
                states: States(row.try_get(4)?),
                fingerprint: row.try_get(5)?,
                tried_at: optional_time(row, 6)?,
                problem: row.try_get(7)?,
                given_up: row.try_get(8)?,
                given_up_at: optional_time(row, 9)?,
                pending: row.try_get(10)?,
            })
        };
        query(sql).bind(project).fetch_all(&self.pool()).await?.iter().map(listed).collect()
    }

    /// Those with a message that is due by then. Who has waited longest for a try comes first.
    pub async fn webhooks_due(&self, by: Time) -> Result<Vec<StoredWebhook>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM webhooks
             WHERE (SELECT min(due_at) FROM webhook_messages WHERE webhook_id = webhooks.id) <= $1
             ORDER BY coalesce(tried_at, 0)"
        );
        query(sql).bind(by.0).fetch_all(&self.pool()).await?.iter().map(StoredWebhook::from_row).collect()
    }

    /// No other coordinator takes these messages before `until`.
    pub async fn lease_messages(&self, webhook_id: i64, most: u32, now: Time, until: Time) -> Result<Vec<Message>> {
        let due = format!("FROM webhook_messages WHERE webhook_id = $1 AND due_at <= $2 ORDER BY due_at LIMIT {most}");
        let sql = format!(
            "UPDATE webhook_messages SET due_at = $3, tries = tries + 1 WHERE {} RETURNING id, body, tries",
            self.dialect.unlocked(&due)
        );
        let rows = query(sql).bind(webhook_id).bind(now.0).bind(until.0).fetch_all(&self.pool()).await?;
        rows.iter()
            .map(|row| Ok(Message { id: row.try_get(0)?, body: row.try_get(1)?, tries: row.try_get(2)? }))
            .collect()
    }

    pub async fn delete_messages(&self, webhook_id: i64, ids: &[&str]) -> Result<()> {
        let among = self.dialect.among_keys("$1");
        let delete = query(format!("DELETE FROM webhook_messages WHERE webhook_id = $2 AND id {among}"));
        delete.bind(keys(ids.iter().copied())).bind(webhook_id).execute(&self.pool()).await.map(drop)
    }

    /// Sets the time of each message's next try, unless it has been leased again.
    pub async fn postpone_messages(&self, webhook_id: i64, messages: &[(&Message, Time)]) -> Result<()> {
        let (given, among) = (self.dialect.table("message_id, #try_number, #retry_at"), self.dialect.among_keys("$1"));
        let sql = format!(
            "UPDATE webhook_messages SET due_at = retry_at FROM {given}
             WHERE webhook_id = $2 AND id {among} AND id = message_id AND tries = try_number"
        );
        let rows: Vec<_> = messages.iter().map(|(message, at)| (&message.id, message.tries, at)).collect();
        query(sql).bind(json(&rows)).bind(webhook_id).execute(&self.pool()).await.map(drop)
    }

    /// `problem` is empty after a success.
    pub async fn note_try(&self, webhook_id: i64, at: Time, problem: &str) -> Result<()> {
        let note = sqlx::query("UPDATE webhooks SET tried_at = $1, problem = $2 WHERE id = $3");
        note.bind(at.0).bind(problem).bind(webhook_id).execute(&self.pool()).await.map(drop)
    }

    /// Gives up some of the messages that are not among the newest `kept`, or that were queued before `cutoff` and have
    /// had a try. Returns how many.
    pub async fn give_up_messages(&self, webhook_id: i64, kept: u32, cutoff: Time, now: Time) -> Result<u64> {
        let of_webhook = "FROM webhook_messages WHERE webhook_id = $1";
        let hopeless = format!(
            "{of_webhook} AND (id <= (SELECT id {of_webhook} ORDER BY id DESC LIMIT 1 OFFSET {kept})
                               OR (queued_at < $2 AND tries > 0)) LIMIT 10000"
        );
        // There is seldom any, and a transaction would hold up SQLite's other writers.
        let any = query(format!("SELECT 1 {hopeless}")).bind(webhook_id).bind(cutoff.0);
        if any.fetch_optional(&self.pool()).await?.is_none() {
            return Ok(0);
        }
        let mut transaction = self.change().await?.transaction;
        let delete = query(format!("DELETE FROM webhook_messages WHERE {}", self.dialect.unlocked(&hopeless)));
        let count = delete.bind(webhook_id).bind(cutoff.0).execute(&mut *transaction).await?.rows_affected();
        let note = sqlx::query("UPDATE webhooks SET given_up = given_up + $1, given_up_at = $2 WHERE id = $3");
        note.bind(count as i64).bind(now.0).bind(webhook_id).execute(&mut *transaction).await?;
        transaction.commit().await.map(|()| count)
    }
}

impl Change {
    /// False if the name is taken.
    pub async fn add_webhook(
        &mut self,
        project: &str,
        name: &str,
        sealed: &str,
        states: States,
        fingerprint: Option<&str>,
    ) -> Result<bool> {
        let sql = "INSERT INTO webhooks (project, name, sealed, states, fingerprint) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT DO NOTHING";
        let add = sqlx::query(sql).bind(project).bind(name).bind(sealed).bind(states.0).bind(fingerprint);
        Ok(add.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }

    /// With its messages.
    pub async fn remove_webhook(&mut self, id: i64) -> Result<()> {
        for sql in ["DELETE FROM webhook_messages WHERE webhook_id = $1", "DELETE FROM webhooks WHERE id = $1"] {
            sqlx::query(sql).bind(id).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }
}
