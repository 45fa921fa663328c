//! Admission where there is a choice: projects share each pool evenly, and each keeps within its caps.
//!
//! This only decides the order. Coordinators that admit at once may pass a cap together, and then the claim refuses.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use crate::Context;
use crate::caps::{Caps, Places};
use crate::store::{self, Dispatched, Head, SETTLING, UnderWay, Writer, lane};

/// The most tasks that are read from one lane at a time.
const PAGE: i64 = 64;

/// Fills the windows of `pools`, and of all that have workers, since a cap's places are not one pool's.
pub async fn admit(
    context: &Context,
    writer: &mut Writer,
    mut pools: BTreeSet<String>,
) -> store::Result<Vec<Dispatched>> {
    pools.extend(context.timers.pool_names());
    let mut admitted = Vec::new();
    loop {
        let mut shares = Shares::new(context, &pools, &writer.under_way().await?);
        let page = shares.room.values().sum::<i64>().min(PAGE);
        if page == 0 {
            return Ok(admitted);
        }
        let open = shares.room.iter().filter(|(_, room)| **room > 0).map(|(pool, _)| pool.as_str());
        let mut queues = HashMap::<String, Queue>::new();
        for head in writer.heads(open.collect(), page).await? {
            let project = &head.task.message.project;
            if !queues.contains_key(project) {
                queues.insert(project.clone(), Queue { caps: context.caps(project).await?, heads: Vec::new() });
            }
            queues.get_mut(project).expect("it was just added").heads.push(head);
        }
        if let Some(head) = queues.values().find_map(Queue::in_wrong_lane)
            && writer.move_to_own_lane(head).await?
        {
            continue;
        }
        let chosen = shares.choose(queues.into_values().collect(), page);
        if chosen.is_empty() {
            return Ok(admitted);
        }
        let dispatched = writer.dispatch(&chosen, context.clock.now() + context.settings.lease).await?;
        let may_be_more = chosen.len() == PAGE as usize && !dispatched.is_empty();
        admitted.extend(dispatched);
        if !may_be_more {
            return Ok(admitted);
        }
    }
}

/// One project's ready tasks, from all its lanes.
struct Queue {
    caps: Caps,
    heads: Vec<Head>,
}

impl Queue {
    /// Left there, it would hide the tasks behind it.
    fn in_wrong_lane(&self) -> Option<&Head> {
        let is_capped = |head: &&Head| self.caps.of_connection(&head.connection).is_some();
        self.heads.iter().filter(is_capped).find(|head| head.lane == lane(&head.task.message.project, ""))
    }
}

struct Shares {
    /// What is left of each pool's window.
    room: HashMap<String, i64>,
    /// Tasks under way, by pool and project.
    held: HashMap<(String, String), i64>,
    places: Places,
}

impl Shares {
    fn new(context: &Context, pools: &BTreeSet<String>, under_way: &[UnderWay]) -> Self {
        let mut room: HashMap<_, _> = pools.iter().map(|pool| (pool.clone(), context.timers.window(pool))).collect();
        let mut held = HashMap::new();
        for group in under_way {
            *held.entry((group.pool.clone(), group.project.clone())).or_default() += group.count;
            if let Some(room) = room.get_mut(&group.pool).filter(|_| group.is_dispatched) {
                *room = (*room - group.count).max(0);
            }
        }
        // A message that no worker will take must not keep a place from other pools.
        let has_place = |group: &&UnderWay| group.is_running || context.timers.has_workers(&group.pool);
        Self { room, held, places: Places::taken_by(under_way.iter().filter(has_place)) }
    }

    /// Each in turn is the most urgent task of the project that has the fewest under way in that task's pool.
    fn choose(&mut self, mut queues: Vec<Queue>, most: i64) -> Vec<Dispatched> {
        fn urgency(head: &Head) -> impl Ord {
            (head.lane != SETTLING, head.task.rank())
        }
        queues.iter_mut().for_each(|queue| queue.heads.sort_by(|a, b| urgency(b).cmp(&urgency(a))));
        // Chance breaks ties, or some would always lose where projects outnumber slots.
        let (chance, mut chosen) = (RandomState::new(), Vec::new());
        while (chosen.len() as i64) < most {
            for Queue { caps, heads } in &mut queues {
                while heads.pop_if(|head| !self.fits(head, caps)).is_some() {}
            }
            let standing = |head: &Head| {
                let key = (head.task.pool.clone(), head.task.message.project.clone());
                (head.lane != SETTLING, self.held.get(&key).copied().unwrap_or(0), chance.hash_one(key))
            };
            let next = queues.iter_mut().filter(|queue| !queue.heads.is_empty());
            let next = next.min_by_key(|queue| queue.heads.last().map(standing));
            let Some(Head { task, connection, lane }) = next.and_then(|queue| queue.heads.pop()) else { break };
            self.room.entry(task.pool.clone()).and_modify(|room| *room -= 1);
            *self.held.entry((task.pool.clone(), task.message.project.clone())).or_default() += 1;
            self.places.take(&task.message.project, &connection, (lane != SETTLING).into());
            chosen.push(task);
        }
        chosen
    }

    fn fits(&self, Head { task, connection, lane }: &Head, caps: &Caps) -> bool {
        self.room[&task.pool] > 0
            && (lane == SETTLING || self.places.full(&task.message.project, connection, caps).is_none())
    }
}
