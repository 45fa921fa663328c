//! `SettingsService`.

use phaseline_proto::v1;
use phaseline_proto::v1::settings_service_server::SettingsService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl SettingsService for Service {
    async fn get_settings(&self, _request: Request<()>) -> Reply<v1::Settings> {
        Err(Status::unimplemented("GetSettings"))
    }

    async fn update_settings(&self, _request: Request<v1::Settings>) -> Reply<v1::Settings> {
        Err(Status::unimplemented("UpdateSettings"))
    }

    async fn set_env(&self, _request: Request<v1::SetEnvRequest>) -> Reply<()> {
        Err(Status::unimplemented("SetEnv"))
    }

    async fn remove_env(&self, _request: Request<v1::RemoveEnvRequest>) -> Reply<()> {
        Err(Status::unimplemented("RemoveEnv"))
    }

    async fn list_env(&self, _request: Request<()>) -> Reply<v1::ListEnvResponse> {
        Err(Status::unimplemented("ListEnv"))
    }

    async fn rotate_key(&self, _request: Request<()>) -> Reply<v1::RotateKeyResponse> {
        Err(Status::unimplemented("RotateKey"))
    }
}
