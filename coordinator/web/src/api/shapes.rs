//! Pieces of requests that serde alone would read too loosely or too strictly.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Eighteen digits, so that one short pattern describes an id in a string.
const LARGEST_ID: u64 = 999_999_999_999_999_999;
/// Past this a number with a point may have been rounded.
const LARGEST_EXACT_FLOAT: f64 = ((1_u64 << 53) - 1) as f64;

/// A struct that must be written as an object: serde would take an array too.
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// A field that may be left out, but not be null: a null would look like a change and make none.
pub struct Maybe<T>(pub Option<T>);

impl<T> Default for Maybe<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Maybe<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Some).map(Self)
    }
}

/// A number or a string of digits. Never 0, which in gRPC means "none" or "all".
pub struct Id(pub i64);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Digits)
    }
}

/// An [`Id`] in a path, whose reader offers only what it is asked for.
pub struct PathId(pub i64);

impl<'de> Deserialize<'de> for PathId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Digits).map(|Id(id)| Self(id))
    }
}

struct Digits;

impl Visitor<'_> for Digits {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an id, which is a whole number from 1 with at most 18 digits")
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<Id, E> {
        match id {
            1..=LARGEST_ID => Ok(Id(id.cast_signed())),
            _ => Err(E::invalid_value(Unexpected::Unsigned(id), &self)),
        }
    }

    fn visit_f64<E: Error>(self, id: f64) -> Result<Id, E> {
        if id.fract() != 0.0 || !(1.0..=LARGEST_EXACT_FLOAT).contains(&id) {
            return Err(E::invalid_value(Unexpected::Float(id), &self));
        }
        self.visit_u64(id as u64)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Id, E> {
        let id = text.parse().ok().filter(|_| !text.starts_with('+'));
        self.visit_u64(id.ok_or_else(|| E::invalid_value(Unexpected::Str(text), &Self))?)
    }
}

/// The content of a string, or else the JSON as it was spelled if `may_start` allows its first character.
pub fn spelled<'de, D: Deserializer<'de>>(deserializer: D, may_start: &str, wanted: &str) -> Result<String, D::Error> {
    let raw = Box::<RawValue>::deserialize(deserializer)?;
    match raw.get() {
        text if text.starts_with('"') => {
            serde_json::from_str(text).map_err(|_| D::Error::custom("the string holds half of a surrogate pair"))
        }
        json if json.starts_with(|first| may_start.contains(first)) => Ok(json.into()),
        _ => Err(D::Error::custom(format_args!("expected {wanted}"))),
    }
}

/// Numbers keep their spelling, so that `1.10` or a long decimal arrives exactly.
pub fn params<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    struct Param(#[serde(deserialize_with = "scalar")] String);

    fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        spelled(deserializer, "-0123456789tf", "a string, a number or a boolean")
    }
    let params = BTreeMap::<String, Param>::deserialize(deserializer)?;
    Ok(params.into_iter().map(|(name, Param(value))| (name, value)).collect())
}
