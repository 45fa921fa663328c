//! What places a fault at an exact point from outside: the product has no hooks for it.

mod broker;
mod hold;
mod relay;
mod scene;
mod target;
mod wire;

pub use broker::{OwnBroker, channel};
pub use hold::{Hold, Side};
pub use relay::{Relay, is_claim, is_report};
pub use scene::{ALL_DONE, Mishap, Point, SHORT_LEASE, Scene, Victim, WORK_LOST, attempts, await_output, followed_id};
pub use target::{RECORD, Server, Target, job, job_with};
pub use wire::Wire;

/// A test for each row, which calls the function with that row's arguments.
macro_rules! cases {
    ($check:ident: $($name:ident($($argument:expr),*);)+) => {
        mod $check {
            use super::*;
            $(
                #[test]
                fn $name() {
                    $check($($argument),*);
                }
            )+
        }
    };
}
pub(crate) use cases;

/// The same for a function whose first argument is the target's server: `NAME::postgres` and `NAME::mariadb`.
macro_rules! on_each_server {
    ($check:ident) => {
        on_each_server!(@tests $check $check());
    };
    ($check:ident: $($name:ident($($argument:expr),*);)+) => {
        mod $check {
            use super::*;
            $(on_each_server!(@tests $check $name($($argument),*));)+
        }
    };
    (@tests $check:ident $name:ident($($argument:expr),*)) => {
        mod $name {
            use super::*;

            #[test]
            fn postgres() {
                $check(Server::Postgres, $($argument),*);
            }

            #[test]
            fn mariadb() {
                $check(Server::Mariadb, $($argument),*);
            }
        }
    };
}
pub(crate) use on_each_server;
