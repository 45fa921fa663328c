//! `FlowService`.

use phaseline_proto::v1;
use phaseline_proto::v1::flow_service_server::FlowService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl FlowService for Service {
    async fn apply_flow(&self, _request: Request<v1::ApplyFlowRequest>) -> Reply<v1::Flow> {
        Err(Status::unimplemented("ApplyFlow"))
    }

    async fn list_flows(&self, _request: Request<v1::ListFlowsRequest>) -> Reply<v1::ListFlowsResponse> {
        Err(Status::unimplemented("ListFlows"))
    }

    async fn get_flow(&self, _request: Request<v1::GetFlowRequest>) -> Reply<v1::Flow> {
        Err(Status::unimplemented("GetFlow"))
    }

    async fn run_flow(&self, _request: Request<v1::RunFlowRequest>) -> Reply<v1::Job> {
        Err(Status::unimplemented("RunFlow"))
    }

    async fn delete_flow(&self, _request: Request<v1::DeleteFlowRequest>) -> Reply<()> {
        Err(Status::unimplemented("DeleteFlow"))
    }

    async fn share_flow(&self, _request: Request<v1::ShareFlowRequest>) -> Reply<v1::Flow> {
        Err(Status::unimplemented("ShareFlow"))
    }

    async fn export_flow(&self, _request: Request<v1::ExportFlowRequest>) -> Reply<v1::FlowExport> {
        Err(Status::unimplemented("ExportFlow"))
    }

    async fn import_flow(&self, _request: Request<v1::ImportFlowRequest>) -> Reply<v1::Flow> {
        Err(Status::unimplemented("ImportFlow"))
    }
}
