//! The broker loses messages, restarts, blocks publishers and loses patience.

use super::tools::{ALL_DONE, SHORT_LEASE, Scene, attempts, await_output, channel, job};
use crate::harness::{Cluster, runtime, until};

fn all_run_once(scene: &Scene, ids: &[String]) {
    for id in ids {
        assert_eq!(attempts(&scene.ends(id, ALL_DONE), "work"), 1);
    }
}

fn submit_some(scene: &Scene) -> [String; 3] {
    std::array::from_fn(|_| scene.cluster.submit(&job("")))
}

/// `None` while there is no queue.
fn messages(cluster: &Cluster) -> Option<u32> {
    runtime().block_on(async {
        let (_connection, channel) = channel(cluster.setting("AMQP_URL")).await;
        let only_look = lapin::options::QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = channel.queue_declare(cluster.queue().into(), only_look, Default::default()).await;
        queue.ok().map(|queue| queue.message_count())
    })
}

/// Returns how many messages went with it.
fn delete_queue(cluster: &Cluster) -> u32 {
    runtime().block_on(async {
        let (_connection, channel) = channel(cluster.setting("AMQP_URL")).await;
        channel.queue_delete(cluster.queue().into(), Default::default()).await.unwrap()
    })
}

#[test]
fn tasks_whose_queue_is_wiped_are_sent_again() {
    let mut scene = Scene::start(&[SHORT_LEASE]);
    let ids = submit_some(&scene);
    until("messages to wait", || messages(&scene.cluster) > Some(0));
    assert!(delete_queue(&scene.cluster) > 0);
    scene.add_worker();
    all_run_once(&scene, &ids);

    delete_queue(&scene.cluster);
    await_output(&scene.cluster.workers[0], "cannot receive tasks");
    all_run_once(&scene, &submit_some(&scene));
}

mod own_broker {
    use futures::StreamExt;
    use lapin::options::QueueDeclareOptions;
    use lapin::types::{AMQPValue, FieldTable};

    use super::*;
    use crate::faults::tools::OwnBroker;
    use crate::harness::PATIENCE;

    fn scene_on(broker: &OwnBroker, coordinator_settings: &[(&str, &str)]) -> Scene {
        let mut cluster = Cluster::empty();
        cluster.set("AMQP_URL", &broker.url);
        let mut scene = Scene::on(cluster, coordinator_settings);
        scene.add_worker();
        scene.warm_up();
        scene
    }

    #[test]
    fn jobs_go_on_while_it_is_dead_and_after_its_restart() {
        let mut broker = OwnBroker::start("");
        let scene = scene_on(&broker, &[("LEASE", "5s")]);
        let running = scene.submit_to_gate(&job(""));
        broker.run("kill_rabbitmq");
        let waiting = submit_some(&scene);
        await_output(&scene.cluster.coordinators[0], "cannot publish tasks");
        await_output(&scene.cluster.workers[0], "cannot receive tasks");
        scene.target.open_gate();
        until("the running step to commit", || scene.target.effects(&running).starts_with("work"));
        broker.run("boot_rabbitmq");
        all_run_once(&scene, &[running]);
        all_run_once(&scene, &waiting);
    }

    #[test]
    fn a_queue_that_dies_under_its_consumers_is_replaced_by_one_of_them() {
        let mut broker = OwnBroker::start("");
        let mut scene = scene_on(&broker, &[("LEASE", "5s")]);
        scene.add_worker();
        let stop_each = "[ok = ra:stop_server(quorum_queues, amqqueue:get_pid(Q)) || Q <- rabbit_amqqueue:list()].";
        broker.run(&format!("control_rabbitmq eval '{stop_each}'"));
        all_run_once(&scene, &submit_some(&scene));
        let repairs =
            scene.cluster.workers.iter().map(|worker| worker.stderr().matches("had stopped answering").count());
        assert_eq!(repairs.sum::<usize>(), 1);
    }

    #[test]
    fn jobs_wait_while_it_blocks_publishers() {
        let mut broker = OwnBroker::start("");
        let scene = scene_on(&broker, &[("LEASE", "5s")]);
        let running = scene.submit_to_gate(&job(""));
        broker.run("control_rabbitmq set_vm_memory_high_watermark absolute 1");
        // The broker blocks a connection only when that has published during the alarm.
        let first = scene.cluster.submit(&job(""));
        broker.run("await_blocked_publisher");
        let waiting = submit_some(&scene);
        scene.target.open_gate();
        until("the running step to commit", || scene.target.effects(&running).starts_with("work"));
        assert!(waiting.iter().all(|id| scene.status(id).state() == "queued"));

        broker.run("control_rabbitmq set_vm_memory_high_watermark 0.4");
        all_run_once(&scene, &[running, first]);
        all_run_once(&scene, &waiting);
    }

    /// Takes a message from a quorum queue without acknowledging it, and returns what the broker does about that.
    async fn sit_on_a_message(url: &str) -> String {
        let ((_connection, channel), mut arguments) = (channel(url).await, FieldTable::default());
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        channel.queue_declare("plain".into(), QueueDeclareOptions::durable(), arguments).await.unwrap();
        channel.basic_publish("".into(), "plain".into(), Default::default(), b"", Default::default()).await.unwrap();
        let consumer = channel.basic_consume("plain".into(), "".into(), Default::default(), Default::default());
        let mut consumer = consumer.await.unwrap();
        let _unacknowledged = consumer.next().await.unwrap().unwrap();
        match tokio::time::timeout(PATIENCE, consumer.next()).await.expect("the consumer timeout never fired") {
            Some(outcome) => outcome.unwrap_err().to_string(),
            None => "cancelled".into(),
        }
    }

    #[test]
    fn a_step_that_outlasts_the_consumer_timeout_runs_once() {
        let broker = OwnBroker::start("-rabbit consumer_timeout 3000 -rabbit channel_tick_interval 200");
        let scene = scene_on(&broker, &[]);
        let id = scene.submit_to_gate(&job("transaction: none, idempotent: true"));
        // This delivery is younger than the step's, so once it has timed out the step's would have too.
        let verdict = runtime().block_on(sit_on_a_message(&broker.url));
        assert!(verdict.contains("timed out") || verdict == "cancelled", "{verdict}");
        scene.target.open_gate();
        all_run_once(&scene, &[id]);
        assert_eq!(scene.target.arrivals(), 1);
        assert!(!scene.cluster.workers[0].stderr().contains("cannot receive tasks"));
    }
}
