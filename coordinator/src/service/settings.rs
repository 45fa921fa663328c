//! `SettingsService`.

use phaseline_proto::v1;
use phaseline_proto::v1::settings_service_server::SettingsService;
use tonic::{Request, Response, Status};

use super::names::check_env_name;
use super::{Call, Reply, Service};
use crate::audit::Action;
use crate::keys::Rotation;
use crate::vault::env_place;

const MOST_ENV: usize = 500;
const LONGEST_ENV_VALUE: usize = 16 << 10;

/// As `phaseline settings set` takes it.
fn as_typed(column: &str, value: u32) -> String {
    match (column, value) {
        ("sql_scripts", 0) => "sql-scripts off".into(),
        ("sql_scripts", _) => "sql-scripts on".into(),
        _ => format!("{} {value}", column.replace('_', "-")),
    }
}

impl Service {
    async fn shown_settings(&self, project: &str) -> Reply<v1::Settings> {
        let settings = self.project(project).await?.settings;
        Ok(Response::new(v1::Settings {
            sql_scripts: Some(settings.sql_scripts),
            max_running_steps: Some(settings.max_running_steps),
            max_queued_jobs: Some(settings.max_queued_jobs),
        }))
    }
}

#[tonic::async_trait]
impl SettingsService for Service {
    async fn get_settings(&self, request: Request<()>) -> Reply<v1::Settings> {
        self.shown_settings(&Call::new(request)?.caller.project).await
    }

    async fn update_settings(&self, request: Request<v1::Settings>) -> Reply<v1::Settings> {
        let Call { caller, message, .. } = Call::new(request)?;
        if message.max_running_steps.or(message.max_queued_jobs).is_some() && !caller.is_owner() {
            return Err(Status::permission_denied(
                "a project's limits need the owner's token, which is the coordinators' PHASELINE_ADMIN_TOKEN",
            ));
        }
        let all = [
            ("sql_scripts", message.sql_scripts.map(u32::from)),
            ("max_running_steps", message.max_running_steps),
            ("max_queued_jobs", message.max_queued_jobs),
        ];
        let given: Vec<_> = all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        if !given.is_empty() {
            let (mut change, mut said) = (self.begin_change().await?, Vec::new());
            for (name, value) in given {
                self.stored(change.set_project_setting(&caller.project, name, value)).await?;
                said.push(as_typed(name, value));
            }
            let audit = self.audit(&caller, Action::SettingsChange, &caller.project, said.join(", "));
            self.commit_to_project(change, audit).await?;
        }
        self.shown_settings(&caller.project).await
    }

    async fn set_env(&self, request: Request<v1::SetEnvRequest>) -> Reply<()> {
        let Call { caller, message: v1::SetEnvRequest { name, value }, .. } = Call::new(request)?;
        check_env_name(&name)?;
        if value.len() > LONGEST_ENV_VALUE || value.contains('\0') {
            let rule =
                format!("an environment parameter's value is text of up to {LONGEST_ENV_VALUE} bytes, with no NUL");
            return Err(Status::invalid_argument(rule));
        }
        let project = self.project(&caller.project).await?;
        if project.env.len() >= MOST_ENV && !project.env.contains_key(&name) {
            let full = format!("a project may have {MOST_ENV} environment parameters; remove one first");
            return Err(Status::resource_exhausted(full));
        }
        let sealed = self.0.vault.seal(&env_place(&caller.project, &name), &value);
        let mut change = self.begin_change().await?;
        self.stored(change.put_env(&caller.project, &name, &sealed)).await?;
        self.commit_to_project(change, self.audit(&caller, Action::EnvSet, &name, String::new()))
            .await
            .map(Response::new)
    }

    async fn remove_env(&self, request: Request<v1::RemoveEnvRequest>) -> Reply<()> {
        let Call { caller, message: v1::RemoveEnvRequest { name }, .. } = Call::new(request)?;
        check_env_name(&name)?;
        if !self.project(&caller.project).await?.env.contains_key(&name) {
            let absent = format!("there is no environment parameter `{name}`; `phaseline env list` shows them");
            return Err(Status::not_found(absent));
        }
        let mut change = self.begin_change().await?;
        self.stored(change.remove_env(&caller.project, &name)).await?;
        self.commit_to_project(change, self.audit(&caller, Action::EnvRemove, &name, String::new()))
            .await
            .map(Response::new)
    }

    async fn list_env(&self, request: Request<()>) -> Reply<v1::ListEnvResponse> {
        let project = self.project(&Call::new(request)?.caller.project).await?;
        Ok(Response::new(v1::ListEnvResponse { names: project.env.keys().cloned().collect() }))
    }

    async fn rotate_key(&self, request: Request<()>) -> Reply<v1::RotateKeyResponse> {
        let caller = Call::new(request)?.caller;
        // This fails on a coordinator that was left behind with older keys, which must not turn the rotation back.
        self.project(&caller.project).await?;
        let audit = |action, key_id: &str| self.audit(&caller, action, key_id, String::new());
        let key_id = self.0.vault.newest().id.clone();
        let why = match self.stored(self.0.rotate_key(audit)).await? {
            Rotation::Moved(secrets) => return Ok(Response::new(v1::RotateKeyResponse { key_id, secrets })),
            Rotation::Overtaken => {
                return Err(Status::aborted(
                    "another coordinator is rotating to another key; give them all the same PHASELINE_SECRET_KEY",
                ));
            }
            Rotation::InUse => "already encrypts every secret, so keep it. If that is not the new key, restart",
            Rotation::Retired => "was retired by an earlier rotation, and is never used again. Restart",
        };
        Err(Status::failed_precondition(format!(
            "nothing was rotated: this coordinator's first key, {key_id}, {why} every coordinator with the new key \
             first, as in PHASELINE_SECRET_KEY=NEW,OLD"
        )))
    }
}
