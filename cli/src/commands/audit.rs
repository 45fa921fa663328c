//! `phaseline audit`.

use std::time::{Duration, SystemTime};

use clap::Args;
use phaseline_proto::json;
use phaseline_proto::v1::{AuditEntry, ReadAuditRequest};
use serde_json::json;

use crate::args::Listing;
use crate::args::times::with_unit;
use crate::client::Client;
use crate::display::{self, printable, units};
use crate::problem::{Exit, Result};

#[derive(Args)]
pub struct Audit {
    /// Only what this person did
    #[arg(long)]
    person: Option<String>,
    /// Only actions that start so, such as `flow` or `job.cancel`
    #[arg(long)]
    action: Option<String>,
    /// Only entries about this job id, or the flow, connection or token of this name
    #[arg(long)]
    subject: Option<String>,
    /// Only entries younger than this, such as 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = with_unit)]
    since: Option<Duration>,
    /// How many entries to show
    #[arg(long, default_value_t = 50)]
    limit: u32,
    #[command(flatten)]
    listing: Listing,
}

pub async fn audit(args: Audit) -> Result<Exit> {
    let client = Client::remote(&args.listing.server)?;
    let mut request = ReadAuditRequest {
        person: args.person.unwrap_or_default(),
        action: args.action.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        since: args.since.map(|age| (SystemTime::now() - age).into()),
        ..ReadAuditRequest::default()
    };
    let mut entries = Vec::new();
    while entries.len() < args.limit as usize {
        request.page_size = args.limit - entries.len() as u32;
        let page = client.call(async |peer| peer.access().read_audit(request.clone()).await).await?;
        entries.extend(page.entries);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if args.listing.json {
        display::to_stdout(&json::text(&entries.iter().map(object).collect()));
    } else {
        display::table(&["AT", "PERSON", "TOKEN", "ACTION", "SUBJECT", "DETAIL"], entries.iter().map(row), &[]);
    }
    if !request.page_token.is_empty() {
        display::to_stderr("there are older entries; a larger --limit shows them\n");
    }
    Ok(Exit::Succeeded)
}

fn object(AuditEntry { at, person, token, action, subject, detail }: &AuditEntry) -> serde_json::Value {
    json!({"at": json::time(*at), "person": person, "token": token, "action": action, "subject": subject, "detail": detail})
}

/// A line break in a name must not forge an entry.
fn row(AuditEntry { at, person, token, action, subject, detail }: &AuditEntry) -> Vec<String> {
    let at = units::local_time(*at, "%F %T");
    [&at, person, token, action, subject, detail].map(|cell| printable(cell).replace('\n', " ")).to_vec()
}
