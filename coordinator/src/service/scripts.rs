//! `ScriptService`.

use phaseline_proto::v1;
use phaseline_proto::v1::script_service_server::ScriptService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl ScriptService for Service {
    async fn create_script(&self, _request: Request<v1::CreateScriptRequest>) -> Reply<v1::SqlScript> {
        Err(Status::unimplemented("CreateScript"))
    }

    async fn list_scripts(&self, _request: Request<v1::ListScriptsRequest>) -> Reply<v1::ListScriptsResponse> {
        Err(Status::unimplemented("ListScripts"))
    }

    async fn get_script(&self, _request: Request<v1::GetScriptRequest>) -> Reply<v1::SqlScript> {
        Err(Status::unimplemented("GetScript"))
    }

    async fn update_script(&self, _request: Request<v1::UpdateScriptRequest>) -> Reply<v1::SqlScript> {
        Err(Status::unimplemented("UpdateScript"))
    }

    async fn delete_script(&self, _request: Request<v1::DeleteScriptRequest>) -> Reply<()> {
        Err(Status::unimplemented("DeleteScript"))
    }

    async fn validate_script(&self, _request: Request<v1::ScriptFields>) -> Reply<v1::Job> {
        Err(Status::unimplemented("ValidateScript"))
    }
}
