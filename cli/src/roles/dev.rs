//! `phaseline dev`.

use phaseline_coordinator::Role;

use super::embedded::Embedded;
use super::scratch::Scratch;
use super::{checked_token, coordinator};
use crate::args;
use crate::home::{DEV_LOCK, Home};
use crate::problem::{Exit, Problem, Result};
use crate::signals::Signals;

pub async fn serve(args: args::Dev) -> Result<Exit> {
    args.listen.check()?;
    let mut signals = Signals::interrupt_or_terminate()?;
    let home = Home::find(&args.home)?;
    let taken = || Problem::new("`phaseline dev` is running already; stop it, or give this one another PHASELINE_HOME");
    let _lock = home.lock(DEV_LOCK)?.ok_or_else(taken)?;
    let token = match &args.admin_token {
        Some(token) => checked_token("PHASELINE_ADMIN_TOKEN", token)?,
        None => home.make_dev_token()?,
    };
    let http = args.listen.http().await?;
    let mut embedded = Embedded::start(&home, Role::Alone, &args.keeping, Some(token)).await?;
    let scratch = Scratch::start();
    let worker = embedded.start_worker(&args.capacity, scratch.as_ref().map(Scratch::path));
    let (drain, watched) = (embedded.coordinator.drainer(), worker.0.clone());
    let stop = async {
        tracing::info!("{}", way_to_console(&args, &home));

        tracing::info!(
            "next, in another terminal: `phaseline connection add NAME URL` and `phaseline submit FILE --wait`"
        );
        signals.next().await;
        drain();
        tracing::info!("letting running steps finish; a second signal ends them now");
        tokio::select! {
            () = worker.drain() => {}
            () = signals.next() => {}
        }
    };
    let exit = coordinator::listen(&mut embedded.coordinator, &args.listen, http, Some(watched), stop).await?;
    embedded.coordinator.stop().await;
    Ok(exit)
}

fn way_to_console(args: &args::Dev, home: &Home) -> String {
    let scheme = if args.listen.tls.identity().is_some() { "https" } else { "http" };
    let place = match args.admin_token {
        Some(_) => "PHASELINE_ADMIN_TOKEN".into(),
        None => home.dev_token_file().display().to_string(),
    };
    format!("the console is at {scheme}://{}/; sign in with the token in {place}", args.listen.http_listen)
}
