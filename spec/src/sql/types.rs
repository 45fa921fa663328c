//! The types of parameters.

use serde::{Deserialize, Serialize};

use super::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Text,
    Int,
    Decimal,
    Boolean,
    Date,
    Timestamp,
    Name,
    List,
    Sql,
}

impl Type {
    /// Lists and SQL text shape a statement, so they cannot wait until it runs.
    pub(super) fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Text(_) => Self::Text,
            Value::Int(_) => Self::Int,
            Value::Decimal(_) => Self::Decimal,
            Value::Boolean(_) => Self::Boolean,
            Value::Date(_) => Self::Date,
            Value::Timestamp(_) => Self::Timestamp,
            Value::Name(_) => Self::Name,
            Value::List(_) | Value::Sql(_) => return None,
        })
    }

    /// A value that fits wherever the type does.
    pub fn sample(self, now: &jiff::ZonedDateTime) -> Value {
        match self {
            Self::Text => Value::Text("a".into()),
            Self::Int => Value::Int("1".into()),
            Self::Decimal => Value::Decimal("1".into()),
            Self::Boolean => Value::Boolean(true),
            Self::Date => Value::Date(now.date()),
            Self::Timestamp => Value::Timestamp(now.clone()),
            Self::Name => Value::Name("a".into()),
            Self::List => Value::List(vec![Self::Text.sample(now)]),
            Self::Sql => Value::Sql("x".into()),
        }
    }

    /// The reverse of [`Value::text`].
    pub(super) fn value_of(self, text: &str) -> Option<Value> {
        Some(match self {
            Self::Text => Value::Text(text.into()),
            Self::Int => Value::Int(text.into()),
            Self::Decimal => Value::Decimal(text.into()),
            Self::Boolean => Value::Boolean(text.parse().ok()?),
            Self::Date => Value::Date(text.parse().ok()?),
            Self::Timestamp => Value::Timestamp(jiff::ZonedDateTime::strptime("%Y-%m-%d %H:%M:%S%.f%:z", text).ok()?),
            Self::Name => Value::Name(text.into()),
            Self::List | Self::Sql => return None,
        })
    }
}
