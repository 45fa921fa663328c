//! SQL Server and Synapse, through tiberius.

mod batch;
mod bind;
mod check;
mod connect;
mod encode;
mod errors;
mod facts;
mod holders;
mod link;
mod listener;
mod load;
mod procedures;
mod read;
mod session;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use phaseline_spec::sql::Dialect;
use phaseline_values::Result;

use crate::driver::{Driver, Facts, Session};

pub struct Tds(Arc<Server>);

/// What all sessions of one URL share.
struct Server {
    address: connect::Address,
    facts: &'static Facts,
    name: String,
    /// With its database, since a script can `USE` another.
    receipt_table: Option<String>,
}

impl Server {
    fn is_synapse(&self) -> bool {
        self.facts.dialect == Dialect::Synapse
    }
}

impl Tds {
    /// `url` is what follows the scheme and its colon.
    pub fn sql_server(url: &str) -> Result<Self, String> {
        Self::new(url, "SQL Server", &facts::SQL_SERVER)
    }

    pub fn synapse(url: &str) -> Result<Self, String> {
        Self::new(url, "Synapse", &facts::SYNAPSE)
    }

    fn new(url: &str, product: &str, facts: &'static Facts) -> Result<Self, String> {
        let address = connect::Address::parse(url).map_err(|why| format!("the {product} URL is not valid: {why}"))?;
        let name = format!("the {product} database \"{}\" at {}:{}", address.database, address.host, address.port);
        let table = Some(facts.receipts.table).filter(|table| !table.is_empty());
        let receipt_table = table.map(|table| format!("{}.{table}", facts::bracketed(&address.database)));
        Ok(Self(Arc::new(Server { address, facts, name, receipt_table })))
    }
}

#[async_trait]
impl Driver for Tds {
    fn facts(&self) -> &'static Facts {
        self.0.facts
    }

    fn name(&self) -> &str {
        &self.0.name
    }

    fn receipt_table(&self) -> &str {
        self.0.receipt_table.as_deref().unwrap_or_default()
    }

    async fn connect(&self, _create: bool) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::TdsSession::new(connect::connect(&self.0).await?)))
    }
}
