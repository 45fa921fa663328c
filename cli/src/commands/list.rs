//! `phaseline list`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use phaseline_proto::v1::{ListJobsRequest, State};
use prost_types::Timestamp;

use crate::args::Server;
use crate::args::times::moment;
use crate::client::Client;
use crate::display;
use crate::home::Home;
use crate::problem::{Exit, Result};
use crate::roles::embedded::Embedded;

const STATES: [State; 5] = [State::Queued, State::Running, State::Succeeded, State::Failed, State::Cancelled];

#[derive(Args)]
pub struct List {
    /// Only the jobs of this flow
    #[arg(long, value_name = "NAME", conflicts_with = "local")]
    flow: Option<String>,
    /// Only jobs in one of these states, comma-separated
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = state())]
    state: Vec<State>,
    /// Only jobs with this in their name, in any case, or at the start of their id
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only jobs that this person started
    #[arg(long, value_name = "PERSON")]
    by: Option<String>,
    /// Only jobs submitted since then: an age such as 2h, a date, or a date and time
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, false))]
    since: Option<Timestamp>,
    /// Only jobs submitted before then. A date counts to its end
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, true))]
    until: Option<Timestamp>,
    /// How many jobs to show
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// List the jobs of `phaseline run`; the default where no cluster is set and `phaseline dev` is not running
    #[arg(long)]
    local: bool,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

fn state() -> impl TypedValueParser<Value = State> {
    let named = |name: String| STATES.into_iter().find(|state| state.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(STATES.map(State::name)).map(move |name| named(name).unwrap_or_default())
}

pub async fn list(args: List) -> Result<Exit> {
    let local = match args.local || args.flow.is_none() && !args.server.is_meant() {
        true => Some(Embedded::onlooker(&Home::find(&args.server.home)?).await?),
        false => None,
    };
    let client = local.as_ref().map_or_else(|| Client::remote(&args.server), |local| Ok(local.client.clone()))?;
    let mut request = ListJobsRequest {
        flow_id: client.flow_id(args.flow.as_deref()).await?,
        states: args.state.into_iter().map(Into::into).collect(),
        search: args.search.unwrap_or_default(),
        submitted_by: args.by.unwrap_or_default(),
        since: args.since,
        until: args.until,
        ..ListJobsRequest::default()
    };
    let mut jobs = Vec::new();
    while jobs.len() < args.limit as usize {
        request.page_size = args.limit - jobs.len() as u32;
        let page = client.call(async |peer| peer.jobs().list_jobs(request.clone()).await).await?;
        jobs.extend(page.jobs);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    display::jobs(&jobs, args.json);
    Ok(Exit::Succeeded)
}
