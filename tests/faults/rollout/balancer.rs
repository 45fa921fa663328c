//! One address before several coordinators. Like a Kubernetes Service, it places connections and never moves or cuts one.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::harness::runtime;

pub struct Balancer {
    pub url: String,
    ports: Arc<Mutex<Ports>>,
    serving: JoinHandle<()>,
}

#[derive(Default)]
struct Ports {
    ready: Vec<u16>,
    /// Where each connection so far went.
    placed: Vec<u16>,
}

impl Ports {
    fn place(&mut self) -> Option<u16> {
        let port = self.ready[self.placed.len().checked_rem(self.ready.len())?];
        self.placed.push(port);
        Some(port)
    }
}

impl Balancer {
    pub fn start() -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, ports) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        Self { url, serving: runtime().spawn(serve(listener, Arc::clone(&ports))), ports }
    }

    pub fn add(&self, port: u16) {
        self.ports.lock().unwrap().ready.push(port);
    }

    pub fn remove(&self, port: u16) {
        self.ports.lock().unwrap().ready.retain(|ready| *ready != port);
    }

    /// How many connections have gone to this port.
    pub fn placed(&self, port: u16) -> usize {
        self.ports.lock().unwrap().placed.iter().filter(|placed| **placed == port).count()
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn serve(listener: TcpListener, ports: Arc<Mutex<Ports>>) {
    let mut connections = JoinSet::new();
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        let Some(port) = ports.lock().unwrap().place() else { continue };
        connections.spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
