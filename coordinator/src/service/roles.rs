//! The least that each call needs. A call that is not listed here is not served.

use phaseline_proto::v1::Role::{self, Admin, Editor, Runner, Viewer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    WorkerToken,
    Role(Role),
    OwnerToken,
}

/// `service` is a whole name, such as `phaseline.v1.JobService`. Shares and grants are checked by the call itself.
pub fn needs(service: &str, method: &str) -> Option<Needs> {
    let role = match (service.strip_prefix("phaseline.v1.").unwrap_or(service), method) {
        ("grpc.health.v1.Health", _) => return Some(Needs::Nothing),
        ("WorkerService", _) => return Some(Needs::WorkerToken),
        ("AccessService", "CreateProject" | "ListProjects") | ("SettingsService", "RotateKey") => {
            return Some(Needs::OwnerToken);
        }
        ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => Viewer,

        ("JobService", "GetJob" | "WaitJob" | "WatchJob" | "ListJobs" | "ReadLogs" | "DownloadFile") => Viewer,
        ("JobService", "GetStep" | "DownloadRejectedRows") | ("FleetService", "GetFleet") => Viewer,
        ("JobService", "CancelJob" | "RerunJob") => Runner,
        ("JobService", "SubmitJob" | "UploadFile") => Editor,

        ("FlowService", "ListFlows" | "GetFlow" | "ExportFlow") => Viewer,
        ("FlowService", "RunFlow") => Runner,
        ("FlowService", "ApplyFlow" | "DeleteFlow" | "ShareFlow" | "ImportFlow") => Editor,

        ("ScheduleService", "PauseSchedule" | "Backfill") => Runner,
        ("ScheduleService", "SetSchedule" | "RemoveSchedule") => Editor,

        ("ScriptService", "ListScripts" | "GetScript") => Viewer,
        ("ScriptService", "CreateScript" | "UpdateScript" | "DeleteScript" | "ValidateScript") => Editor,

        ("ConnectionService", "ListConnections") => Viewer,
        ("ConnectionService", "TestConnection") => Runner,
        ("ConnectionService", "AddConnection" | "UpdateConnection" | "RemoveConnection" | "GrantConnection") => Admin,

        ("AccessService", "GetCaller") => Viewer,
        ("AccessService", "CreateToken" | "ListTokens" | "RevokeToken" | "RevokePerson" | "ReadAudit") => Admin,

        ("SettingsService", "GetSettings" | "ListEnv") => Viewer,
        ("SettingsService", "UpdateSettings" | "SetEnv" | "RemoveEnv") => Admin,
        ("WebhookService", "AddWebhook" | "ListWebhooks" | "RemoveWebhook" | "TestWebhook") => Admin,
        _ => return None,
    };
    Some(Needs::Role(role))
}
