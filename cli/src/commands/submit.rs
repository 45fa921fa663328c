//! `phaseline submit`, and fetching what a job on a cluster has written.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use phaseline_proto::v1::Purpose;

use super::{conclude, new_key};
use crate::args::{Download, Submit};
use crate::client::job_file::JobFile;
use crate::client::{Client, Found};
use crate::display;
use crate::problem::{Exit, Problem, Result};

pub async fn submit(args: Submit) -> Result<Exit> {
    let (file, json) = (JobFile::read(&args.job, Purpose::Run, &BTreeMap::new())?, args.job.json);
    let client = Client::remote(&args.server)?;
    let job = file.submit(&client, true, args.idempotency_key.clone().unwrap_or_else(new_key)).await?;
    if job.submitted_before && args.idempotency_key.is_some() {
        display::warn("this key has made a job before, so nothing new was started and no input file was read again");
    }
    if !args.wait {
        display::accepted(&job, json);
        return Ok(Exit::Succeeded);
    }
    let job = client.attend(job, json).await?;
    // Only paths that the user's own file names are written, whatever the server says.
    let named = |output: &&String| file.outline.outputs.iter().any(|named| named.path == **output);
    let mut fetched = Ok(());
    for output in job.outputs.iter().filter(named) {
        fetched = fetched.and(client.download(&job.id, output, &file.folder.join(output)).await);
    }
    let exit = conclude(&job, json);
    if fetched.is_err() {
        display::warn(&format!("an output file could not be fetched; `phaseline download {}` tries again", job.id));
    }
    fetched.map(|()| exit).map_err(Problem::after_start)
}

pub async fn download(args: Download) -> Result<Exit> {
    let Found { client, job, .. } = Client::find(&args.job).await?;
    if let Some(step) = &args.rejected {
        let path = args.to.join(format!("{}-rejected.xlsx", step.replace(std::path::is_separator, "_")));
        client.download_rejected(&job.id, step, &path).await?;
        display::to_stdout(&format!("{}\n", display::printable(&path.to_string_lossy())));
        return Ok(Exit::Succeeded);
    }
    if job.outputs.is_empty() {
        return Err(Problem::new(format!("job {} is {}, and has no files to fetch", job.id, job.state().name())));
    }
    for output in &job.outputs {
        // Whatever path the job gave, its file stays under the folder.
        let inside: PathBuf =
            Path::new(output).components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let path = args.to.join(inside);
        client.download(&job.id, output, &path).await?;
        display::to_stdout(&format!("{}\n", display::printable(&path.to_string_lossy())));
    }
    Ok(Exit::Succeeded)
}
