//! `AccessService`.

use phaseline_proto::v1;
use phaseline_proto::v1::access_service_server::AccessService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl AccessService for Service {
    async fn get_caller(&self, _request: Request<()>) -> Reply<v1::Caller> {
        Err(Status::unimplemented("GetCaller"))
    }

    async fn create_project(&self, _request: Request<v1::CreateProjectRequest>) -> Reply<v1::Project> {
        Err(Status::unimplemented("CreateProject"))
    }

    async fn list_projects(&self, _request: Request<()>) -> Reply<v1::ListProjectsResponse> {
        Err(Status::unimplemented("ListProjects"))
    }

    async fn create_token(&self, _request: Request<v1::CreateTokenRequest>) -> Reply<v1::Token> {
        Err(Status::unimplemented("CreateToken"))
    }

    async fn list_tokens(&self, _request: Request<()>) -> Reply<v1::ListTokensResponse> {
        Err(Status::unimplemented("ListTokens"))
    }

    async fn revoke_token(&self, _request: Request<v1::RevokeTokenRequest>) -> Reply<v1::Token> {
        Err(Status::unimplemented("RevokeToken"))
    }

    async fn read_audit(&self, _request: Request<v1::ReadAuditRequest>) -> Reply<v1::ReadAuditResponse> {
        Err(Status::unimplemented("ReadAudit"))
    }
}
