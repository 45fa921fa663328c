//! Arguments that several commands take.

use clap::Args;

use super::Server;

#[derive(Args)]
pub struct Listing {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Named {
    pub name: String,
    #[command(flatten)]
    pub server: Server,
}
