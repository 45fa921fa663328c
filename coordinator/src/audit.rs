//! The actions that the audit log records.

macro_rules! actions {
    ($($action:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy)]
        pub enum Action {
            $($action,)*
        }

        impl Action {
            /// As they are stored and shown.
            pub const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

actions! {
    ConnectionAdd = "connection.add",
    ConnectionChange = "connection.change",
    ConnectionGrant = "connection.grant",
    ConnectionRemove = "connection.remove",
    ConnectionRevoke = "connection.revoke",
    EnvRemove = "env.remove",
    EnvSet = "env.set",
    FlowApply = "flow.apply",
    FlowDelete = "flow.delete",
    FlowImport = "flow.import",
    FlowShare = "flow.share",
    JobCancel = "job.cancel",
    JobRerun = "job.rerun",
    JobSubmit = "job.submit",
    KeyRetire = "key.retire",
    KeyRotate = "key.rotate",
    ProjectCreate = "project.create",
    SchedulePause = "schedule.pause",
    ScheduleRefuse = "schedule.refuse",
    ScheduleRemove = "schedule.remove",
    ScheduleResume = "schedule.resume",
    ScheduleSet = "schedule.set",
    ScheduleSkip = "schedule.skip",
    ScriptCreate = "script.create",
    ScriptDelete = "script.delete",
    ScriptUpdate = "script.update",
    SettingsChange = "settings.change",
    TokenCreate = "token.create",
    TokenRevoke = "token.revoke",
    WebhookAdd = "webhook.add",
    WebhookRemove = "webhook.remove",
    WebhookTest = "webhook.test",
}

impl Action {
    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
