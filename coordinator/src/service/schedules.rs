//! `ScheduleService`.

use phaseline_proto::v1;
use phaseline_proto::v1::schedule_service_server::ScheduleService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl ScheduleService for Service {
    async fn set_schedule(&self, _request: Request<v1::SetScheduleRequest>) -> Reply<v1::Schedule> {
        Err(Status::unimplemented("SetSchedule"))
    }

    async fn remove_schedule(&self, _request: Request<v1::RemoveScheduleRequest>) -> Reply<()> {
        Err(Status::unimplemented("RemoveSchedule"))
    }

    async fn pause_schedule(&self, _request: Request<v1::PauseScheduleRequest>) -> Reply<v1::Schedule> {
        Err(Status::unimplemented("PauseSchedule"))
    }

    async fn backfill(&self, _request: Request<v1::BackfillRequest>) -> Reply<v1::BackfillResponse> {
        Err(Status::unimplemented("Backfill"))
    }
}
