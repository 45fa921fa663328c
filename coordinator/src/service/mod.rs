//! The gRPC services. All validation and authorisation is here; the command and `run` are only clients.

mod access;
mod assignment;
mod auth;
mod changes;
mod committed;
mod connections;
mod detail;
mod files;
mod fleet;
mod flows;
mod jobs;
mod logs;
mod names;
mod paging;
mod permits;
mod report;
mod roles;
mod room;
pub mod schedules;
mod scripts;
mod sent;
mod settings;
mod spans;
mod submit;
mod webhooks;
mod workers;

use std::sync::Arc;

use phaseline_proto::v1::access_service_server::AccessServiceServer;
use phaseline_proto::v1::connection_service_server::ConnectionServiceServer;
use phaseline_proto::v1::fleet_service_server::FleetServiceServer;
use phaseline_proto::v1::flow_service_server::FlowServiceServer;
use phaseline_proto::v1::job_service_server::JobServiceServer;
use phaseline_proto::v1::schedule_service_server::ScheduleServiceServer;
use phaseline_proto::v1::script_service_server::ScriptServiceServer;
use phaseline_proto::v1::settings_service_server::SettingsServiceServer;
use phaseline_proto::v1::webhook_service_server::WebhookServiceServer;
use phaseline_proto::v1::worker_service_server::WorkerServiceServer;
use phaseline_proto::{DESCRIPTORS, MAX_REQUEST_BYTES};
use tonic::Status;
use tonic::service::Routes;

use self::auth::{Call, Gate};
pub use self::report::report as job_report;
pub use self::room::Backlogs;
pub use self::submit::diagnostic;
use crate::Context;
use crate::committer::{Command, Rejection};
use crate::machine::{Event, Refused};
use crate::project::Project;
use crate::record::Record;
use crate::store::{AuditEntry, LogRow};

type Reply<T> = Result<tonic::Response<T>, Status>;

#[derive(Clone)]
pub struct Service(pub Arc<Context>);

pub fn routes(context: &Arc<Context>) -> Routes {
    let service = Service(context.clone());
    let mut routes = Routes::builder();
    macro_rules! serve {
        ($($server:ident),*) => {
            $(routes.add_service($server::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES));)*
        };
    }
    serve!(JobServiceServer, ConnectionServiceServer, WorkerServiceServer);
    if context.settings.role.local().is_none() {
        serve!(
            FleetServiceServer,
            WebhookServiceServer,
            FlowServiceServer,
            ScheduleServiceServer,
            ScriptServiceServer,
            AccessServiceServer,
            SettingsServiceServer
        );
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let built_in = "the descriptors were built with the protocol";
        routes
            .add_service(reflection().build_v1().expect(built_in))
            .add_service(reflection().build_v1alpha().expect(built_in))
            .add_service(health(context.clone()));
    }
    let gate = axum::middleware::from_fn_with_state(Arc::new(Gate::new(service)), auth::guard);
    Routes::from(
        routes.routes().into_axum_router().layer(axum::middleware::map_response(room::name_oversize)).layer(gate),
    )
    .prepare()
}

/// Serving while the coordinator is ready.
fn health(
    context: Arc<Context>,
) -> tonic_health::pb::health_server::HealthServer<impl tonic_health::pb::health_server::Health> {
    use tonic_health::ServingStatus::{NotServing, Serving};
    let (reporter, server) = tonic_health::server::health_reporter();
    tokio::spawn(async move {
        let mut health = context.timers.health();
        let mut unreached = context.settings.data_reached.as_ref();
        loop {
            health.mark_unchanged();
            let serving = context.is_ready();
            for name in ["", phaseline_proto::v1::job_service_server::SERVICE_NAME] {
                reporter.set_service_status(name, if serving { Serving } else { NotServing }).await;
            }
            if context.draining.is_cancelled() {
                return;
            }
            match unreached.take() {
                Some(reached) => context.draining.run_until_cancelled(reached.cancelled()).await,
                None => context.draining.run_until_cancelled(health.changed()).await.map(drop),
            };
        }
    });
    server
}

impl Service {
    async fn stored<T>(&self, query: impl Future<Output = sqlx::Result<T>>) -> Result<T, Status> {
        self.0.store.unless_silent(query).await.map_err(|error| Rejection::from(&error).into())
    }

    async fn commit(&self, command: Command) -> Result<Arc<Record>, Rejection> {
        self.0.commit(command).await?.ok_or(Rejection::NoSuchJob)
    }

    async fn apply(
        &self,
        project: &str,
        id: String,
        event: Event,
        logs: Vec<LogRow>,
        audit: Option<AuditEntry>,
    ) -> Result<Arc<Record>, Rejection> {
        let (event, audit) = (Box::new(event), audit.map(Box::new));
        self.commit(Command::Apply { project: project.into(), id, event, logs, audit }).await
    }

    async fn project(&self, name: &str) -> Result<Arc<Project>, Status> {
        let absent = || Status::not_found("there is no such project; `phaseline project list` shows them");
        self.stored(self.0.project(name)).await?.ok_or_else(absent)
    }

    /// A person's id by their name, or that of everyone for `*`.
    async fn person_id(&self, project: &str, name: &str) -> Result<i64, Status> {
        if name != "*" {
            names::check_spelling("person", name)?;
        }
        self.stored(self.0.store.person_id(project, name)).await?.ok_or_else(|| {
            Status::not_found(format!("the project has no person `{name}`; a person is added with their first token"))
        })
    }
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::NoSuchJob => Self::not_found("there is no job with that id; it may have passed its retention"),
            Rejection::Refused(Refused::Impossible(reason), _) => Self::failed_precondition(reason),
            Rejection::Refused(Refused::Stale, _) => Self::aborted("the attempt no longer holds its task"),
            Rejection::Outage(problem) => Self::unavailable(problem),
            Rejection::Broken(problem) => {
                tracing::error!("the state database failed a call: {problem}");
                Self::internal(format!("the state database failed the call: {problem}"))
            }
        }
    }
}
