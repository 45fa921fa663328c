//! `WebhookService`.

use phaseline_proto::v1::webhook_service_server::WebhookService;
use phaseline_proto::v1::{self, State};
use tonic::{Request, Response, Status};
use url::Url;

use super::names::check_name;
use super::{Call, Reply, Service};
use crate::access::Caller;
use crate::audit::Action;
use crate::committer::Rejection;
use crate::paths::new_id;
use crate::store::json;
use crate::store::webhooks::{Listed, States};
use crate::vault::webhook_place;
use crate::webhooks::{Endpoint, address, body};

const LONGEST_URL: usize = 4096;
const MOST_WEBHOOKS: usize = 20;

/// No message repeats the URL, which may be a secret.
fn checked_url(text: &str, caller: &Caller) -> Result<Url, Status> {
    // The parser would drop a line end, and so join two lines into one address.
    if text.len() > LONGEST_URL || text.contains(|c: char| c.is_control() || c.is_whitespace()) {
        let rule = format!("a webhook's URL must be one word of {LONGEST_URL} bytes at most");
        return Err(Status::invalid_argument(rule));
    }
    let bad = |why: &str| {
        Status::invalid_argument(format!("the webhook's URL is not valid ({why}); write it as https://HOST/PATH"))
    };
    let url = Url::parse(text).map_err(|error| bad(&error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(bad("it is neither https nor http"));
    }
    match address::inner_reach(&url).filter(|_| !caller.is_owner()) {
        None => Ok(url),
        Some(reach) => Err(Status::permission_denied(format!(
            "the URL {reach}, so only the owner's token (the coordinators' PHASELINE_ADMIN_TOKEN) may add that webhook"
        ))),
    }
}

fn checked_states(numbers: &[i32]) -> Result<States, Status> {
    let state = |&number: &i32| State::try_from(number).ok().filter(|state| States::ALL.contains(state));
    match numbers.iter().map(state).collect::<Option<Vec<_>>>() {
        Some(states) => Ok(States::of(if states.is_empty() { &States::ALL } else { &states })),
        None => Err(Status::invalid_argument("a webhook's states must be of succeeded, failed and cancelled")),
    }
}

fn shown(listed: &Listed, endpoint: &Endpoint) -> v1::Webhook {
    v1::Webhook {
        name: listed.webhook.name.clone(),
        target: endpoint.target(),
        states: listed.states.iter().map(Into::into).collect(),
        secret: String::new(),
        pending: listed.pending as u64,
        tried_at: listed.tried_at.map(Into::into),
        problem: listed.problem.clone(),
        given_up: listed.given_up as u64,
        given_up_at: listed.given_up_at.map(Into::into),
    }
}

impl Service {
    fn endpoint(&self, listed: &Listed) -> Result<Endpoint, Status> {
        Endpoint::open(&self.0.vault, &listed.webhook).map_err(|error| Rejection::from(&error).into())
    }

    async fn webhook(&self, caller: &Caller, name: &str) -> Result<(Listed, Endpoint), Status> {
        check_name("webhook", name)?;
        let all = self.stored(self.0.store.webhooks(&caller.project)).await?;
        let absent = || Status::not_found(format!("there is no webhook `{name}`; `phaseline webhook list` shows them"));
        let listed = all.into_iter().find(|listed| listed.webhook.name == name).ok_or_else(absent)?;
        self.endpoint(&listed).map(|endpoint| (listed, endpoint))
    }
}

#[tonic::async_trait]
impl WebhookService for Service {
    async fn add_webhook(&self, request: Request<v1::AddWebhookRequest>) -> Reply<v1::Webhook> {
        let Call { caller, message, .. } = Call::new(request)?;
        let v1::AddWebhookRequest { name, url, states, idempotency_key } = &message;
        check_name("webhook", name)?;
        let asked = json(&(caller.person.id, idempotency_key, url, states));
        let fingerprint = (!idempotency_key.is_empty()).then(|| self.0.vault.fingerprint([asked.as_bytes()]));
        let endpoint = Endpoint::new(checked_url(url.trim(), &caller)?, caller.is_owner());
        let (states, project) = (checked_states(states)?, self.project(&caller.project).await?);
        if project.webhooks.len() >= MOST_WEBHOOKS && !project.webhooks.contains_key(name) {
            let full = format!("a project may have {MOST_WEBHOOKS} webhooks; remove one first");
            return Err(Status::resource_exhausted(full));
        }
        let sealed = self.0.vault.seal(&webhook_place(&caller.project, name), &json(&endpoint));
        let mut change = self.begin_change().await?;
        let add = change.add_webhook(&caller.project, name, &sealed, states, fingerprint.as_deref());
        let is_new = self.stored(add).await?;
        if is_new {
            let on: Vec<_> = states.iter().map(State::name).collect();
            let detail = format!("{}, on={}", endpoint.target(), on.join(","));
            self.commit_to_project(change, self.audit(&caller, Action::WebhookAdd, name, detail)).await?;
        } else {
            drop(change);
            self.0.let_change_spread().await;
        }
        let (listed, stored) = self.webhook(&caller, name).await?;
        let is_repeat = fingerprint.is_some() && listed.fingerprint == fingerprint;
        if !is_repeat && stored.secret() != endpoint.secret() {
            let taken = format!("there is a webhook `{name}` already; choose another name, or remove that one first");
            return Err(Status::already_exists(taken));
        }
        Ok(Response::new(v1::Webhook { secret: stored.secret(), ..shown(&listed, &stored) }))
    }

    async fn list_webhooks(&self, request: Request<()>) -> Reply<v1::ListWebhooksResponse> {
        let all = self.stored(self.0.store.webhooks(&Call::new(request)?.caller.project)).await?;
        let webhooks = all.iter().map(|listed| Ok(shown(listed, &self.endpoint(listed)?)));
        Ok(Response::new(v1::ListWebhooksResponse { webhooks: webhooks.collect::<Result<_, Status>>()? }))
    }

    async fn remove_webhook(&self, request: Request<v1::WebhookRef>) -> Reply<()> {
        let Call { caller, message: v1::WebhookRef { name }, .. } = Call::new(request)?;
        let (listed, endpoint) = self.webhook(&caller, &name).await?;
        let mut change = self.begin_change().await?;
        self.stored(change.remove_webhook(listed.webhook.id)).await?;
        let audit = self.audit(&caller, Action::WebhookRemove, &name, endpoint.target());
        self.commit_to_project(change, audit).await.map(Response::new)
    }

    async fn test_webhook(&self, request: Request<v1::WebhookRef>) -> Reply<v1::Webhook> {
        let Call { caller, message: v1::WebhookRef { name }, .. } = Call::new(request)?;
        let (listed, endpoint) = self.webhook(&caller, &name).await?;
        // First, since a caller who leaves cuts the call short.
        let audit = self.audit(&caller, Action::WebhookTest, &name, endpoint.target());
        self.stored(self.begin_change().await?.commit(&audit)).await?;
        let now = self.0.clock.now();
        let outcome = endpoint.post(&new_id(), &body::of_test(&caller.project, &name, now), now).await;
        let problem = outcome.err().map(|failure| failure.problem).unwrap_or_default();
        self.stored(self.0.store.note_try(listed.webhook.id, now, &problem)).await?;
        Ok(Response::new(shown(&Listed { tried_at: Some(now), problem, ..listed }, &endpoint)))
    }
}
