//! `phaseline schedule`.

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand, ValueEnum};
use jiff::tz::TimeZone;
use phaseline_proto::json;
use phaseline_proto::v1::{
    self, BackfillRequest, Job, PauseScheduleRequest, RemoveScheduleRequest, Schedule, SetScheduleRequest, State,
};

use super::flow::Target;
use super::new_key;
use crate::args::pairs;
use crate::args::times::{extent, stamp};
use crate::client::Client;
use crate::client::flows::named;
use crate::display;
use crate::problem::{Exit, Problem, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Give a flow a schedule, or replace it, and print its next runs
    Set(Set),
    /// Show a flow's schedule and its next runs
    Show(Shown),
    /// Stop making jobs. Ticks during the pause are not made up for
    Pause(Shown),
    /// Go on from the next tick
    Resume(Shown),
    /// Take a flow's schedule away
    Remove(Target),
    /// Make a job for each past tick of a range that has none
    Backfill(Backfill),
}

#[derive(Args)]
pub struct Shown {
    #[command(flatten)]
    target: Target,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Set {
    #[command(flatten)]
    shown: Shown,
    /// In quotes: minute, hour, day, month and weekday, as in '30 2 * * MON-FRI'; or six fields, with seconds first
    cron: String,
    /// An IANA name, such as Europe/Berlin [default: the job file's]
    #[arg(long, value_name = "ZONE", value_parser = NonEmptyStringValueParser::new())]
    timezone: Option<String>,
    /// Set a parameter of scheduled runs, which do not get those of manual runs
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// What a tick does while the job of an earlier one has not ended
    #[arg(long, default_value = "queue")]
    overlap: Overlap,
    /// Which ticks get a job, of those that fell while no coordinator ran
    #[arg(long, default_value = "all")]
    missed: Missed,
}

#[derive(Args)]
pub struct Backfill {
    #[command(flatten)]
    shown: Shown,
    /// A date or a time, in the schedule's zone: 2027-03-01, '2027-03-01 06:00'
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The same. A date means that whole day
    #[arg(long, value_name = "TIME")]
    to: String,
    /// Also make a new job, of the flow's latest version, for each tick whose job failed or was cancelled. All its steps run again
    #[arg(long)]
    redo_failed: bool,
    /// Redo a tick even if its job committed something, or may have
    #[arg(long, requires = "redo_failed")]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
#[repr(i32)]
enum Overlap {
    Queue = v1::Overlap::Queue as i32,
    Skip = v1::Overlap::Skip as i32,
    Allow = v1::Overlap::Allow as i32,
}

#[derive(Clone, Copy, ValueEnum)]
#[repr(i32)]
enum Missed {
    All = v1::Missed::All as i32,
    Latest = v1::Missed::Latest as i32,
    Skip = v1::Missed::Skip as i32,
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Set(args) => set(args).await,
        Command::Show(args) => show(args).await,
        Command::Pause(args) => pause(args, true).await,
        Command::Resume(args) => pause(args, false).await,
        Command::Remove(target) => remove(target).await,
        Command::Backfill(args) => backfill(args).await,
    }?;
    Ok(Exit::Succeeded)
}

async fn set(args: Set) -> Result<()> {
    let Shown { target, json } = args.shown;
    let is_pattern = |text: &str| text.starts_with('@') || text.contains('*') || text.split_whitespace().count() >= 5;
    if is_pattern(&target.flow) && !is_pattern(&args.cron) {
        return Err(Problem::new("the flow's name comes before the pattern: `phaseline schedule set FLOW 'CRON'`"));
    }
    let schedule = Schedule {
        cron: args.cron,
        timezone: args.timezone.unwrap_or_default(),
        params: pairs("-p NAME=VALUE", &args.params)?,
        overlap: args.overlap as i32,
        missed: args.missed as i32,
        ..Schedule::default()
    };
    let client = Client::remote(&target.server)?;
    let request = SetScheduleRequest { flow: named(&target.flow), schedule: Some(schedule) };
    let answer = client.try_call(async |peer| peer.schedules().set_schedule(request.clone()).await).await;
    display::flows::schedule(&client.about_flow(&target.flow, answer).await?, json);
    Ok(())
}

async fn schedule_of(client: &Client, flow: &str) -> Result<Schedule> {
    let absent = || Problem::new(format!("the flow `{flow}` has no schedule; `phaseline schedule set` gives it one"));
    client.flow(flow, 0).await?.schedule.ok_or_else(absent)
}

async fn show(Shown { target, json }: Shown) -> Result<()> {
    display::flows::schedule(&schedule_of(&Client::remote(&target.server)?, &target.flow).await?, json);
    Ok(())
}

async fn pause(Shown { target, json }: Shown, paused: bool) -> Result<()> {
    let (client, request) =
        (Client::remote(&target.server)?, PauseScheduleRequest { flow: named(&target.flow), paused });
    let answer = client.try_call(async |peer| peer.schedules().pause_schedule(request.clone()).await).await;
    display::flows::schedule(&client.about_flow(&target.flow, answer).await?, json);
    Ok(())
}

async fn remove(target: Target) -> Result<()> {
    let (client, request) = (Client::remote(&target.server)?, RemoveScheduleRequest { flow: named(&target.flow) });
    client.call(async |peer| peer.schedules().remove_schedule(request.clone()).await).await
}

async fn backfill(Backfill { shown: Shown { target, json }, from, to, redo_failed, force }: Backfill) -> Result<()> {
    let client = Client::remote(&target.server)?;
    let zone = TimeZone::get(&schedule_of(&client, &target.flow).await?.timezone)?;
    let read = |flag: &str, text: &str| {
        let rule = format!("`{flag} {text}` is no date or time; write it as 2027-03-01 or '2027-03-01 06:00'");
        extent(text, &zone).ok_or_else(|| Problem::new(rule))
    };
    let (from, to) = (Some(stamp(read("--from", &from)?.0)), Some(stamp(read("--to", &to)?.1)));
    let request =
        BackfillRequest { flow: named(&target.flow), from, to, redo_failed, force, idempotency_key: new_key() };
    let answer = client.try_call(async |peer| peer.schedules().backfill(request.clone()).await).await;
    let jobs = client.about_flow(&target.flow, answer).await?.jobs;
    if json {
        let entry = |job: &Job| {
            let mut entry = json::summary(job);
            entry["submitted_before"] = job.submitted_before.into();
            entry
        };
        display::to_stdout(&json::text(&jobs.iter().map(entry).collect()));
    } else {
        let row = |job: &Job| {
            let fate = if job.submitted_before { format!("had one, {}", job.state().name()) } else { "new".into() };
            vec![display::units::time_in(&zone, job.scheduled_for, "%F %T %:z"), job.id.clone(), fate]
        };
        display::table(&["TICK", "JOB", ""], jobs.iter().map(row), &[]);
    }
    if jobs.is_empty() {
        display::warn("the schedule has no past tick in this range");
    }
    jobs.iter().flat_map(|job| &job.warnings).for_each(|warning| display::warn(warning));
    if !redo_failed && jobs.iter().any(can_be_redone) {
        display::warn(
            "a tick keeps a job that failed or was cancelled; add --redo-failed to run it again with the flow's latest version",
        );
    }
    Ok(())
}

fn can_be_redone(job: &Job) -> bool {
    job.scheduled_for.is_some() && matches!(job.state(), State::Failed | State::Cancelled)
}

/// For a job that is about to be rerun.
pub(super) fn mention_redo(job: &Job) {
    let Some(flow) = job.flow.as_ref().filter(|_| can_be_redone(job)) else { return };
    let tick = display::units::time_in(&TimeZone::UTC, job.scheduled_for, "%FT%TZ");
    display::warn(&format!(
        "a rerun keeps version {} of the flow; to run the tick with the latest, use \
         `phaseline schedule backfill {} --from {tick} --to {tick} --redo-failed`",
        job.flow_version, flow.name
    ));
}
