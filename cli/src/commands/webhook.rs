//! `phaseline webhook`.

use clap::Subcommand;
use phaseline_proto::json;
use phaseline_proto::v1::{AddWebhookRequest, State, Webhook, WebhookRef};

use super::new_key;
use crate::args::{Listing, Named};
use crate::client::Client;
use crate::client::input::given_or_piped;
use crate::display::{self, units};
use crate::problem::{Exit, Problem, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Register an address, and print its signing secret, once
    Add {
        #[command(flatten)]
        it: Named,
        /// Or `-`, to read it from standard input and keep it out of the shell's history
        #[arg(value_name = "URL")]
        webhook_url: String,
        /// Of succeeded, failed and cancelled, with commas between [default: all three]
        #[arg(long, value_name = "STATES", value_delimiter = ',', value_parser = end)]
        on: Vec<State>,
    },
    /// List webhooks, with their waiting messages and latest problems
    List(Listing),
    /// Send a sample message, once
    Test(Named),
    /// Remove a webhook, and the messages that wait for it
    Remove(Named),
}

fn end(text: &str) -> Result<State, &'static str> {
    let ends = [State::Succeeded, State::Failed, State::Cancelled];
    let found = ends.into_iter().find(|state| state.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("a job ends succeeded, failed or cancelled")
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Add { it, webhook_url, on } => {
            let (client, url) = (Client::remote(&it.server)?, given_or_piped(webhook_url)?);
            let states = on.into_iter().map(Into::into).collect();
            let request = AddWebhookRequest { name: it.name, url, states, idempotency_key: new_key() };
            let added = client.call(async |peer| peer.webhooks().add_webhook(request.clone()).await).await?;
            display::to_stderr(&format!("messages to {} are signed with this secret, shown only now:\n", added.target));
            display::to_stdout(&format!("{}\n", added.secret));
        }
        Command::List(Listing { json, server }) => {
            match Client::remote(&server)?.call(async |peer| peer.webhooks().list_webhooks(()).await).await?.webhooks {
                all if json => display::to_stdout(&json::text(&all.iter().map(as_json).collect())),
                all => show(&all),
            }
        }
        Command::Test(Named { name, server }) => {
            let (client, request) = (Client::remote(&server)?, WebhookRef { name });
            let Webhook { name, target, problem, .. } =
                client.call(async |peer| peer.webhooks().test_webhook(request.clone()).await).await?;
            if !problem.is_empty() {
                return Err(Problem::new(format!("the webhook `{name}` failed its test: {problem}")).after_start());
            }
            display::to_stdout(&format!("{target} took the message\n"));
        }
        Command::Remove(Named { name, server }) => {
            let (client, request) = (Client::remote(&server)?, WebhookRef { name });
            client.call(async |peer| peer.webhooks().remove_webhook(request.clone()).await).await?;
        }
    }
    Ok(Exit::Succeeded)
}

fn states(webhook: &Webhook) -> Vec<&'static str> {
    webhook.states().map(State::name).collect()
}

fn show(webhooks: &[Webhook]) {
    let row = |it: &Webhook| {
        let (pending, given_up) = (it.pending.to_string(), it.given_up.to_string());
        let tried = units::local_time(it.tried_at, "%F %T");
        [&it.name, &it.target, &states(it).join(","), &pending, &given_up, &tried, &it.problem]
            .map(|it| display::printable(it))
            .into()
    };
    let headings = ["NAME", "TARGET", "ON", "PENDING", "GIVEN UP", "LAST TRY", "PROBLEM"];
    display::table(&headings, webhooks.iter().map(row), &[3, 4]);
}

fn as_json(it: &Webhook) -> serde_json::Value {
    json::without_nulls(serde_json::json!({
        "name": it.name, "target": it.target, "on": states(it), "pending": it.pending,
        "tried_at": json::time(it.tried_at), "problem": json::set(&it.problem),
        "given_up": it.given_up, "given_up_at": json::time(it.given_up_at),
    }))
}
