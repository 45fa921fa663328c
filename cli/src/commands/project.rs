//! `phaseline project`.

use clap::Subcommand;
use phaseline_proto::json;
use phaseline_proto::v1::{CreateProjectRequest, Project};
use serde_json::json;

use crate::args::{Listing, Server};
use crate::client::Client;
use crate::display::{self, units};
use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Make a project, with the owner's token
    Create {
        name: String,
        #[command(flatten)]
        server: Server,
    },
    /// List the projects, with the owner's token
    List(Listing),
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Create { name, server } => {
            let (client, request) = (Client::remote(&server)?, CreateProjectRequest { name });
            let project = client.call(async |peer| peer.access().create_project(request.clone()).await).await?;
            if project.existed {
                display::warn(&format!("the project `{}` was there already, and is unchanged", project.name));
            }
            show(&[project], false);
        }
        Command::List(args) => {
            let listed = Client::remote(&args.server)?.call(async |peer| peer.access().list_projects(()).await).await?;
            show(&listed.projects, args.json);
        }
    }
    Ok(Exit::Succeeded)
}

fn show(projects: &[Project], as_json: bool) {
    if as_json {
        let object = |project: &Project| json!({"name": project.name, "created_at": json::time(project.created_at)});
        return display::to_stdout(&json::text(&projects.iter().map(object).collect()));
    }
    let row = |project: &Project| vec![project.name.clone(), units::local_time(project.created_at, "%F %T")];
    display::table(&["NAME", "CREATED"], projects.iter().map(row), &[]);
}
