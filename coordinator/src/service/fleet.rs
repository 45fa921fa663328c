//! `FleetService`.

use phaseline_proto::v1;
use phaseline_proto::v1::fleet_service_server::FleetService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl FleetService for Service {
    async fn get_fleet(&self, _request: Request<()>) -> Reply<v1::Fleet> {
        Err(Status::unimplemented("GetFleet"))
    }
}
