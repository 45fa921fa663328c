//! MySQL and MariaDB, through mysql_async.

mod check;
mod connect;
mod encode;
mod engines;
mod errors;
mod facts;
mod kill;
mod link;
mod load;
mod reach;
mod read;
mod session;
mod together;
mod types;
mod values;
mod zone;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use phaseline_values::Result;

use crate::driver::{Driver, Facts, Session};

pub struct Mysql {
    server: Arc<Server>,
    receipt_table: String,
}

/// What the sessions of one URL share.
struct Server {
    address: connect::Address,
    name: String,
    engines: engines::Engines,
    /// By the name that a session has for it.
    zones: Mutex<HashMap<String, Arc<zone::Zone>>>,
}

impl Mysql {
    /// `url` is what follows the scheme and its colon.
    pub fn new(url: &str, local_files: bool) -> Result<Self, String> {
        let address =
            connect::Address::parse(url, local_files).map_err(|why| format!("the MySQL URL is not valid: {why}"))?;
        let receipt_table = match &*address.url.database {
            "" => String::new(),
            database => format!("{}.{}", facts::quote(database), facts::FACTS.receipts.table),
        };
        let server = Server { name: address.name(), address, engines: Default::default(), zones: Mutex::default() };
        Ok(Self { server: Arc::new(server), receipt_table })
    }
}

#[async_trait]
impl Driver for Mysql {
    fn facts(&self) -> &'static Facts {
        &facts::FACTS
    }

    fn name(&self) -> &str {
        &self.server.name
    }

    fn receipt_table(&self) -> &str {
        &self.receipt_table
    }

    async fn connect(&self, _create: bool) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::MysqlSession::new(link::Link::open(self.server.clone()).await?)))
    }
}
