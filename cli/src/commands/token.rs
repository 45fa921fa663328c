//! `phaseline token` and `whoami`.

use std::time::Duration;

use clap::{Args, Subcommand};
use phaseline_proto::v1::{CreateTokenRequest, RevokePersonRequest, RevokeTokenRequest, Role, Token};
use phaseline_proto::{instant, json};
use serde_json::json;

use super::new_key;
use crate::args::times::with_unit;
use crate::args::{Listing, Server};
use crate::client::Client;
use crate::display::{self, units};
use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Make a token, and print its secret, which is never shown again
    Create(Create),
    /// List the project's tokens, without their secrets
    List(Listing),
    /// End a token, or all of a person's
    Revoke(Revoke),
}

#[derive(Args)]
pub struct Create {
    name: String,
    /// viewer, runner, editor or admin
    #[arg(long, value_parser = role)]
    role: Role,
    /// Whose grants and shares it uses [default: a person of the token's name]
    #[arg(long)]
    person: Option<String>,
    /// After how long it expires, such as 12h or 30d, or `never` [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = life)]
    expires: Option<Duration>,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Revoke {
    #[arg(required_unless_present = "person", conflicts_with = "person")]
    name: Option<String>,
    /// Revoke every token of this person
    #[arg(long)]
    person: Option<String>,
    #[command(flatten)]
    server: Server,
}

fn role(text: &str) -> Result<Role, &'static str> {
    let role = Role::from_str_name(&format!("ROLE_{}", text.trim().to_uppercase()));
    role.filter(|role| *role != Role::Unspecified).ok_or("a role is viewer, runner, editor or admin")
}

/// The protocol spells `never` as zero, so a typed zero must not get through.
fn life(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(Duration::ZERO);
    }
    let life = with_unit(text).map_err(|problem| format!("{problem}, or `never`"))?;
    if life < Duration::from_secs(1) { Err("it must be a second or more, or `never`".into()) } else { Ok(life) }
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Create(args) => create(args).await?,
        Command::List(args) => {
            let listed = Client::remote(&args.server)?.call(async |peer| peer.access().list_tokens(()).await).await?;
            show(&listed.tokens, args.json);
        }
        Command::Revoke(args) => revoke(args).await?,
    }
    Ok(Exit::Succeeded)
}

async fn create(args: Create) -> Result<()> {
    let request = CreateTokenRequest {
        name: args.name,
        role: args.role.into(),
        person: args.person.unwrap_or_default(),
        expires_in: args.expires.map(TryInto::try_into).transpose()?,
        idempotency_key: new_key(),
    };
    let client = Client::remote(&args.server)?;
    let token = client.call(async |peer| peer.access().create_token(request.clone()).await).await?;
    display::to_stdout(&format!("{}\n", token.secret));
    let (role, person, expires) = (token.role().name(), person(&token), expiry(&token));
    display::to_stderr(&format!("{role} token for {person}; expires: {expires}. Its secret is not shown again\n"));
    Ok(())
}

async fn revoke(args: Revoke) -> Result<()> {
    let client = Client::remote(&args.server)?;
    let Some(person) = args.person else {
        let request = RevokeTokenRequest { name: args.name.unwrap_or_default() };
        show(&[client.call(async |peer| peer.access().revoke_token(request.clone()).await).await?], false);
        return Ok(());
    };
    // Read first: the person may be the caller.
    let connections = client.connections().await?;
    let request = RevokePersonRequest { person: person.clone() };
    show(&client.call(async |peer| peer.access().revoke_person(request.clone()).await).await?.tokens, false);
    let granted = connections.iter().filter(|connection| connection.granted_to.contains(&person));
    let granted = granted.map(|connection| connection.name.as_str()).collect::<Vec<_>>().join(", ");
    if !granted.is_empty() {
        display::warn(&format!("{person} keeps their grants, so that their flows and schedules go on: {granted}"));
    }
    Ok(())
}

fn person(token: &Token) -> &str {
    token.person.as_ref().map_or("", |person| &person.name)
}

fn expiry(token: &Token) -> String {
    if token.expires_at.is_some() { units::local_time(token.expires_at, "%F %T") } else { "never".into() }
}

fn state(token: &Token) -> &'static str {
    match instant(token.expires_at) {
        _ if token.revoked_at.is_some() => "revoked",
        Some(end) if end <= jiff::Timestamp::now() => "expired",
        _ => "active",
    }
}

fn show(tokens: &[Token], as_json: bool) {
    if as_json {
        let object = |token: &Token| {
            json::without_nulls(json!({
                "name": token.name,
                "person": person(token),
                "role": token.role().name(),
                "state": state(token),
                "created_at": json::time(token.created_at),
                "expires_at": json::time(token.expires_at),
                "revoked_at": json::time(token.revoked_at),
            }))
        };
        return display::to_stdout(&json::text(&tokens.iter().map(object).collect()));
    }
    let row = |token: &Token| {
        [&token.name, person(token), token.role().name(), state(token), &expiry(token)].map(String::from).to_vec()
    };
    display::table(&["NAME", "PERSON", "ROLE", "STATE", "EXPIRES"], tokens.iter().map(row), &[]);
}

pub async fn whoami(args: Listing) -> Result<Exit> {
    let caller = Client::remote(&args.server)?.call(async |peer| peer.access().get_caller(()).await).await?;
    let role = if caller.is_owner { "owner" } else { caller.role().name() };
    let (project, person, token) = (caller.project, caller.person.unwrap_or_default().name, caller.token);
    if args.json {
        display::to_stdout(&json::text(&json!({"project": project, "person": person, "token": token, "role": role})));
    } else {
        display::table(&["PROJECT", "PERSON", "TOKEN", "ROLE"], [vec![project, person, token, role.into()]], &[]);
    }
    Ok(Exit::Succeeded)
}
