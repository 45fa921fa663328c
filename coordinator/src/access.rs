//! Who is calling, and on whose authority a job runs.

use phaseline_proto::v1::Role;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The project of the owner's token, unless a call names another.
pub const DEFAULT_PROJECT: &str = "default";
/// Stands for every person of the project, in a grant or a share.
pub const EVERYONE: i64 = 2;
const OWNER: i64 = 1;

#[derive(Debug, Clone)]
pub struct Caller {
    pub project: String,
    pub person: Person,
    /// The token's name.
    pub token: String,
    pub role: Role,
}

/// Someone who answers for a job, or for a part of a flow. A job uses only connections that all such people may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    pub id: i64,
    pub name: String,
    /// They acted with an admin's token, which needs no grants.
    pub as_admin: bool,
}

impl Caller {
    pub fn owner(project: &str) -> Self {
        let person = Person { id: OWNER, name: "owner".into(), as_admin: true };
        Self { project: project.into(), person, token: "owner".into(), role: Role::Admin }
    }

    pub fn is_owner(&self) -> bool {
        self.person.id == OWNER
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }
}

impl From<&Person> for phaseline_proto::v1::Person {
    fn from(person: &Person) -> Self {
        Self { id: person.id, name: person.name.clone() }
    }
}

/// Tokens are stored and compared as digests, so neither a row nor the time taken gives one away.
pub fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token.trim()))
}
