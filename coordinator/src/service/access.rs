//! `AccessService`.

use std::time::Duration;

use phaseline_proto::v1::access_service_server::AccessService;
use phaseline_proto::v1::{self, Role};
use tonic::{Request, Response, Status};

use super::names::{check_key, check_project_name, check_spelling};
use super::paging::{end_page, page_size, page_start};
use super::{Call, Reply, Service};
use crate::SecretKey;
use crate::access::{Caller, digest};
use crate::audit::Action;
use crate::store::{Change, NewToken};

/// Lets people and secret scanners recognise a token.
const SECRET_PREFIX: &str = "phl_";
const DAY: u64 = 24 * 3600;
const DEFAULT_LIFE: Duration = Duration::from_secs(90 * DAY);
const LONGEST_LIFE: Duration = Duration::from_secs(3650 * DAY);
/// In force in one project, and in one list.
const MOST_TOKENS: i64 = 10_000;

/// These names are all that the audit log says about who acted, so none may pass for another.
fn check_identity(of: &str, name: &str) -> Result<(), Status> {
    check_spelling(of, name)?;
    let problem = if name.eq_ignore_ascii_case("owner") {
        "cannot be `owner`, which stands for the coordinators' PHASELINE_ADMIN_TOKEN".into()
    } else if name.starts_with(SECRET_PREFIX) {
        format!("cannot start with `{SECRET_PREFIX}`, as secrets do; `phaseline whoami` shows the name of a secret")
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(format!("a {of}'s name {problem}")))
}

/// An empty list for a mistyped action would pass for "nobody did that".
fn check_action(start: &str) -> Result<(), Status> {
    if Action::NAMES.iter().any(|action| action.starts_with(start)) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("no action starts like that; the actions are {}", Action::NAMES.join(", "))))
}

/// `None` is for ever.
fn life(asked: Option<prost_types::Duration>) -> Result<Option<Duration>, Status> {
    let life = asked.map_or(Ok(DEFAULT_LIFE), Duration::try_from).ok().filter(|life| *life <= LONGEST_LIFE);
    let life = life.ok_or_else(|| Status::invalid_argument("a token expires within 3650 days from now, or never"))?;
    Ok(Some(life).filter(|life| !life.is_zero()))
}

impl Service {
    /// Who is to hold the token `name`. They are added if new.
    async fn holder(&self, change: &mut Change, project: &str, name: &str, person: &str) -> Result<v1::Person, Status> {
        if !name.eq_ignore_ascii_case(person) && self.stored(change.person_like(project, name)).await?.is_some() {
            return Err(Status::invalid_argument(format!(
                "`{name}` is another person's name, so a token of {person} cannot bear it; choose another name"
            )));
        }
        match self.stored(change.person_like(project, person)).await? {
            None => self.stored(change.add_person(project, person)).await,
            Some(known) if known.name == person => Ok(known),
            Some(known) => Err(Status::invalid_argument(format!(
                "the project has a person `{}`; spell it so, or choose a name that differs by more than case",
                known.name
            ))),
        }
    }

    /// The token of this `name`, or all of this `person`; the other is empty. Returns them, with those that had ended.
    async fn revoke(&self, caller: &Caller, name: &str, person: &str) -> Result<Vec<v1::Token>, Status> {
        let (store, project, now) = (&self.0.store, &caller.project, self.0.clock.now());
        let mut change = self.begin_change().await?;
        self.stored(change.lock_tokens(project, now)).await?;
        let revoked = self.stored(change.revoke_tokens(project, name, person, now)).await?;
        let detail = if person.is_empty() { String::new() } else { format!("with all tokens of {person}") };
        let entries: Vec<_> =
            revoked.iter().map(|token| self.audit(caller, Action::TokenRevoke, token, detail.clone())).collect();
        self.stored(change.commit_all(&entries)).await?;
        self.0.let_change_spread().await;
        self.stored(store.tokens(project, name, person, MOST_TOKENS)).await
    }
}

#[tonic::async_trait]
impl AccessService for Service {
    async fn get_caller(&self, request: Request<()>) -> Reply<v1::Caller> {
        let caller = Call::new(request)?.caller;
        Ok(Response::new(v1::Caller {
            is_owner: caller.is_owner(),
            person: Some((&caller.person).into()),
            role: caller.role.into(),
            project: caller.project,
            token: caller.token,
        }))
    }

    async fn create_project(&self, request: Request<v1::CreateProjectRequest>) -> Reply<v1::Project> {
        let (name, now) = (Call::new(request)?.message.name, self.0.clock.now());
        check_project_name(&name)?;
        let mut change = self.begin_change().await?;
        let created_at = self.stored(change.add_project(&name, now)).await?;
        let existed = created_at != now;
        if !existed {
            let entry = self.audit(&Caller::owner(&name), Action::ProjectCreate, &name, String::new());
            self.stored(change.commit(&entry)).await?;
        }
        Ok(Response::new(v1::Project { name, created_at: Some(created_at.into()), existed }))
    }

    async fn list_projects(&self, _request: Request<()>) -> Reply<v1::ListProjectsResponse> {
        Ok(Response::new(v1::ListProjectsResponse { projects: self.stored(self.0.store.projects()).await? }))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Reply<v1::Token> {
        let Call { caller, message, .. } = Call::new(request)?;
        let (project, name, role, key) = (&caller.project, &message.name, message.role(), &message.idempotency_key);
        let person = if message.person.is_empty() { name } else { &message.person };
        check_identity("token", name)?;
        check_identity("person", person)?;
        check_key(key)?;
        if role == Role::Unspecified {
            return Err(Status::invalid_argument("a token needs a role: viewer, runner, editor or admin"));
        }
        let created_at = self.0.clock.now();
        let expires_at = life(message.expires_in)?.map(|life| created_at + life);

        let mut change = self.begin_change().await?;
        if self.stored(change.lock_tokens(project, created_at)).await? >= MOST_TOKENS {
            return Err(Status::resource_exhausted(format!("the project has {MOST_TOKENS} tokens; revoke some")));
        }
        let person = self.holder(&mut change, project, name, person).await?;
        let secret = format!("{SECRET_PREFIX}{}", SecretKey::generate_hex());
        let token = NewToken {
            project,
            name,
            person_id: person.id,
            role,
            digest: digest(&secret),
            created_at,
            expires_at,
            key,
        };
        if !self.stored(change.add_token(&token)).await? {
            return Err(Status::already_exists(format!(
                "the project has a token `{name}`; revoke it, or choose another name"
            )));
        }
        let detail = format!("{} for {}", role.name(), person.name);
        self.stored(change.commit(&self.audit(&caller, Action::TokenCreate, name, detail))).await?;
        Ok(Response::new(v1::Token {
            name: name.clone(),
            person: Some(person),
            role: role.into(),
            created_at: Some(created_at.into()),
            expires_at: expires_at.map(Into::into),
            revoked_at: None,
            secret,
        }))
    }

    async fn list_tokens(&self, request: Request<()>) -> Reply<v1::ListTokensResponse> {
        let project = Call::new(request)?.caller.project;
        let tokens = self.stored(self.0.store.tokens(&project, "", "", MOST_TOKENS)).await?;
        Ok(Response::new(v1::ListTokensResponse { tokens }))
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Reply<v1::Token> {
        let Call { caller, message, .. } = Call::new(request)?;
        check_identity("token", &message.name)?;
        let latest = self.revoke(&caller, &message.name, "").await?.into_iter().next();
        let absent = || Status::not_found("the project has no token of that name; `phaseline token list` shows them");
        latest.map(Response::new).ok_or_else(absent)
    }

    async fn revoke_person(&self, request: Request<v1::RevokePersonRequest>) -> Reply<v1::ListTokensResponse> {
        let Call { caller, message, .. } = Call::new(request)?;
        check_identity("person", &message.person)?;
        self.person_id(&caller.project, &message.person).await?;
        Ok(Response::new(v1::ListTokensResponse { tokens: self.revoke(&caller, "", &message.person).await? }))
    }

    async fn read_audit(&self, request: Request<v1::ReadAuditRequest>) -> Reply<v1::ReadAuditResponse> {
        let Call { caller, message, .. } = Call::new(request)?;
        if [&message.person, &message.action, &message.subject].iter().any(|text| text.contains(char::is_control)) {
            return Err(Status::invalid_argument("a filter of the audit log must be plain text"));
        }
        let (size, before) = (page_size(message.page_size), page_start(&message.page_token)?);
        let mut found = self.stored(self.0.store.read_audit(&caller.project, &message, &before, size + 1)).await?;
        if found.is_empty() {
            check_action(&message.action)?;
        }
        let next_page_token = end_page(&mut found, size, |(id, _)| id);
        let entries = found.into_iter().map(|(_, entry)| entry).collect();
        Ok(Response::new(v1::ReadAuditResponse { entries, next_page_token }))
    }
}
