//! `WebhookService`.

use phaseline_proto::v1;
use phaseline_proto::v1::webhook_service_server::WebhookService;
use tonic::{Request, Status};

use super::{Reply, Service};

#[tonic::async_trait]
impl WebhookService for Service {
    async fn add_webhook(&self, _request: Request<v1::AddWebhookRequest>) -> Reply<v1::Webhook> {
        Err(Status::unimplemented("AddWebhook"))
    }

    async fn list_webhooks(&self, _request: Request<()>) -> Reply<v1::ListWebhooksResponse> {
        Err(Status::unimplemented("ListWebhooks"))
    }

    async fn remove_webhook(&self, _request: Request<v1::WebhookRef>) -> Reply<()> {
        Err(Status::unimplemented("RemoveWebhook"))
    }

    async fn test_webhook(&self, _request: Request<v1::WebhookRef>) -> Reply<v1::Webhook> {
        Err(Status::unimplemented("TestWebhook"))
    }
}
