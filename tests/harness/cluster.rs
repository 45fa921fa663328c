//! Coordinators and workers as separate processes, on PostgreSQL and RabbitMQ.

use std::collections::BTreeMap;
use std::process::Command;

use lapin::options::{BasicGetOptions, QueueDeclareOptions};

use phaseline_proto::link::{Link, Peer};
use tonic::{Response, Status};

use super::{
    Database, Folder, Output, PATIENCE, Process, Report, amqp_url, free_port, runtime, unique, until_listening,
};

pub struct Cluster {
    // Dropped in this order: processes before what they use.
    pub workers: Vec<Process>,
    pub coordinators: Vec<Process>,
    /// The gRPC port of each coordinator.
    pub ports: Vec<u16>,
    pub http_ports: Vec<u16>,
    /// Variables of every process that is started from now on, by their whole name.
    pub settings: BTreeMap<String, String>,
    pub state: Database,
    /// The processes' working folder; the dataset store is `data` in it.
    pub folder: Folder,
    /// Those besides the default one whose queues go with the cluster. Starting a worker adds its pool.
    pub pools: Vec<String>,
}

impl Cluster {
    pub fn start(coordinators: usize, workers: usize) -> Self {
        let mut cluster = Self::empty();
        (0..coordinators).for_each(|_| cluster.add_coordinator(&[]));
        (0..workers).for_each(|_| cluster.add_worker(&[]));
        cluster
    }

    /// `phaseline dev` in place of coordinators and workers, with its gRPC port.
    pub fn dev() -> (Self, Process, u16) {
        let (mut site, port) = (Self::empty(), free_port());
        site.set("URL", &format!("http://127.0.0.1:{port}"));
        let mut command = site.folder.dev(port);
        command.env("PHASELINE_ADMIN_TOKEN", site.setting("TOKEN"));
        let mut dev = Process::start(command);
        until_listening(&mut dev, port);
        (site, dev, port)
    }

    /// With no process yet.
    pub fn empty() -> Self {
        let (state, folder) = (Database::postgres(""), Folder::with(&[]));
        let admin_token = unique("admin");
        let settings = [
            ("DATABASE_URL", state.url.clone()),
            ("AMQP_URL", amqp_url()),
            ("DATA_URL", format!("file://{}", folder.path("data").display())),
            ("NAMESPACE", unique("test")),
            ("SECRET_KEY", "5e".repeat(32)),
            ("ADMIN_TOKEN", admin_token.clone()),
            ("TOKEN", admin_token),
            ("WORKER_TOKEN", unique("worker")),
            ("SLOTS", "4".into()),
            // Leads nowhere until a coordinator is added; the default could be the developer's own.
            ("URL", "http://127.0.0.1:0".into()),
        ];
        let settings = settings.into_iter().map(|(name, value)| (format!("PHASELINE_{name}"), value)).collect();
        Self {
            workers: vec![],
            coordinators: vec![],
            ports: vec![],
            http_ports: vec![],
            settings,
            state,
            folder,
            pools: vec![],
        }
    }

    /// `name` is without `PHASELINE_`, here and below.
    pub fn setting(&self, name: &str) -> &str {
        &self.settings[&format!("PHASELINE_{name}")]
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.settings.insert(format!("PHASELINE_{name}"), value.into());
    }

    /// The default pool's.
    pub fn queue(&self) -> String {
        self.queue_of("default")
    }

    fn queue_of(&self, pool: &str) -> String {
        format!("{}.v1.{pool}", self.setting("NAMESPACE"))
    }

    /// Messages in the default pool's queue that no worker holds; 0 while there is no queue.
    pub fn waiting_messages(&self) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        on_broker(async |channel| channel.queue_declare(self.queue().into(), passive, Default::default()).await)
            .map_or(0, |queue| queue.message_count())
    }

    /// The body and properties of the first of them.
    pub fn take_message(&self) -> String {
        let taken = on_broker(async |channel| channel.basic_get(self.queue().into(), BasicGetOptions::default()).await);
        let message = taken.unwrap().unwrap();
        format!("{} {:?}", String::from_utf8_lossy(&message.data), message.properties)
    }

    /// Returns once it listens. Workers and clients that start later know its address.
    pub fn add_coordinator(&mut self, overrides: &[(&str, &str)]) {
        let (port, http_port) = (free_port(), free_port());
        let [listen, http_listen] = [port, http_port].map(|port| format!("127.0.0.1:{port}"));
        let own = [("LISTEN", listen.as_str()), ("HTTP_LISTEN", http_listen.as_str())];
        self.coordinators.push(self.role("coordinator", &[&own, overrides].concat()));
        self.ports.push(port);
        self.http_ports.push(http_port);
        let urls: Vec<_> = self.ports.iter().map(|port| format!("http://127.0.0.1:{port}")).collect();
        self.set("URL", &urls.join(","));
        self.await_coordinator(self.ports.len() - 1);
    }

    pub fn await_coordinator(&mut self, index: usize) {
        until_listening(&mut self.coordinators[index], self.ports[index]);
    }

    pub fn add_worker(&mut self, overrides: &[(&str, &str)]) {
        self.pools.extend(overrides.iter().filter(|(name, _)| *name == "POOL").map(|(_, pool)| pool.to_string()));
        self.workers.push(self.role("worker", overrides));
    }

    fn role(&self, role: &str, overrides: &[(&str, &str)]) -> Process {
        let mut command = self.command(&self.folder, &[role]);
        command.envs(overrides.iter().map(|(name, value)| (format!("PHASELINE_{name}"), value)));
        Process::start(command)
    }

    pub fn command(&self, folder: &Folder, args: &[&str]) -> Command {
        let mut command = folder.command(args);
        command.envs(&self.settings);
        command
    }

    #[track_caller]
    pub fn phaseline_in(&self, folder: &Folder, args: &[&str]) -> Output {
        Process::start(self.command(folder, args)).wait()
    }

    #[track_caller]
    pub fn phaseline(&self, args: &[&str]) -> Output {
        self.phaseline_in(&self.folder, args)
    }

    #[track_caller]
    pub fn connect(&self, name: &str, url: &str) {
        self.phaseline(&["connection", "add", name, url]).exits(0);
    }

    /// Makes a token, and a person, of this name in the default project. Returns its secret.
    #[track_caller]
    pub fn token(&self, name: &str, role: &str) -> String {
        self.phaseline(&["token", "create", name, "--role", role]).exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn phaseline_as(&self, token: &str, folder: &Folder, args: &[&str]) -> Output {
        let mut command = self.command(folder, args);
        command.env("PHASELINE_TOKEN", token);
        Process::start(command).wait()
    }

    /// One gRPC call.
    pub fn call<T, F>(&self, token: &str, call: impl FnMut(Peer) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        runtime().block_on(async { Link::remote(self.setting("URL"), token).unwrap().call(PATIENCE, call).await })
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, job: &str) -> String {
        self.phaseline_in(&Folder::with(&[("job.yaml", job)]), &["submit", "job.yaml"]).exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn wait(&self, id: &str) -> Report {
        self.phaseline(&["watch", id, "--json"]).report()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.workers.clear();
        self.coordinators.clear();
        for queue in self.pools.iter().map(|pool| self.queue_of(pool)).chain([self.queue()]) {
            let _ = on_broker(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
        }
    }
}

fn on_broker<T>(work: impl AsyncFnOnce(lapin::Channel) -> lapin::Result<T>) -> lapin::Result<T> {
    runtime().block_on(async {
        let connection = lapin::Connection::connect(&amqp_url(), Default::default()).await?;
        let outcome = work(connection.create_channel().await?).await;
        let _ = connection.close(200, "done".into()).await;
        outcome
    })
}
