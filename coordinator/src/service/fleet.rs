//! `FleetService`.

use phaseline_proto::v1;
use phaseline_proto::v1::fleet_service_server::FleetService;
use tonic::{Request, Response};

use super::{Call, Reply, Service};

#[tonic::async_trait]
impl FleetService for Service {
    async fn get_fleet(&self, request: Request<()>) -> Reply<v1::Fleet> {
        let call = Call::new(request)?;
        Ok(Response::new(self.stored(self.0.census()).await?.fleet(Some(&call.caller.project))))
    }
}
