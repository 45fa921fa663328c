//! `phaseline validate` and `preview`: jobs that the compiler has shaped to change nothing.

use std::collections::BTreeMap;

use phaseline_proto::v1::Purpose;

use super::run::run_here;
use super::{conclude, new_key};
use crate::args::Look;
use crate::client::Client;
use crate::client::job_file::JobFile;
use crate::home::Home;
use crate::problem::{Exit, Result};

pub async fn look(args: Look, purpose: Purpose) -> Result<Exit> {
    if !args.remote {
        // There is nothing to rerun, so nothing is kept.
        let scratch = tempfile::tempdir()?;
        return run_here(&args.job, purpose, &args.local, &Home::at(scratch.path())).await;
    }
    let file = JobFile::read(&args.job, purpose, &BTreeMap::new())?;
    let client = Client::remote(&args.server)?;
    let job = file.submit(&client, true, new_key()).await?;
    let job = client.attend(job, true).await?;
    Ok(conclude(&job, args.job.json))
}
