//! Oracle, through the `oracle` crate, which loads Oracle's client on first use. Every call runs off the async threads.

mod address;
mod bind;
mod errors;
mod execute;
mod facts;
mod link;
mod load;
mod parse;
mod read;
mod routines;
mod session;
#[cfg(test)]
mod tests;
mod transaction;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use phaseline_values::Result;
use phaseline_values::offload::offload;

use self::address::Address;
use self::facts::FACTS;
use self::link::Link;
use self::session::OracleSession;
pub use self::types::loaded_as;
use crate::driver::{Driver, Facts, Session, double_quoted};

pub struct Oracle {
    address: Arc<Address>,
    /// With its schema, since a script can set another as the current one.
    receipt_table: String,
}

impl Oracle {
    /// `url` is what follows the scheme and its colon.
    pub fn new(url: &str) -> Result<Self, String> {
        let address = Address::parse(url).map_err(|why| format!("the Oracle URL cannot be used: {why}"))?;
        let receipt_table = format!("{}.{}", double_quoted(&address.schema()), FACTS.receipts.table);
        Ok(Self { address: Arc::new(address), receipt_table })
    }
}

#[async_trait]
impl Driver for Oracle {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn name(&self) -> &str {
        &self.address.name
    }

    fn receipt_table(&self) -> &str {
        &self.receipt_table
    }

    async fn connect(&self, _create: bool) -> Result<Box<dyn Session>> {
        let address = self.address.clone();
        Ok(Box::new(OracleSession::new(offload(move || Link::open(&address)).await?)))
    }
}
