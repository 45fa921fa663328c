//! Marks an attempt's session, so that another can find it, end it, and see that it is gone.

use std::time::Duration;

use phaseline_values::{Failure, FailureKind, Result};
use tokio::time::{Instant, sleep};

use super::link::{Link, Request};
use crate::driver::Mark;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// A session whose connection has closed ends by itself, so a missing right to KILL only counts after this long.
const PATIENCE: Duration = Duration::from_secs(5);

/// Babelfish keeps an error for each APPLOCK_TEST that finds a holder, and crashes at the sixth. Catching one drops them.
const CLEAR_ERRORS: &str = "BEGIN TRY THROW 50000,'',1 END TRY BEGIN CATCH END CATCH";

/// The first lock shows anyone that the session lives. The second tells its number.
pub fn marking(Mark(mark): Mark, is_synapse: bool) -> String {
    // Synapse has no application locks, but keeps the text of recent requests.
    if is_synapse {
        return format!("SELECT 'phaseline:{mark}'");
    }
    let lock = |name| format!("EXEC sp_getapplock @Resource={name},@LockMode='Shared',@LockOwner='Session'");
    let (lives, number) = (lock(format!("N'phaseline:{mark}'")), lock("@name".into()));
    format!("DECLARE @name nvarchar(255)=N'phaseline:{mark}:'+CAST(@@SPID AS nvarchar(11));{lives};{number}")
}

fn is_held(name: &str) -> String {
    format!("APPLOCK_TEST('public',{name},'Exclusive','Session')=0")
}

/// The statements that end the holders. `None` once there are none.
async fn kills(link: &mut Link, Mark(mark): Mark) -> Result<Option<Vec<String>>> {
    if link.server.is_synapse() {
        let found = format!(
            "SELECT DISTINCT s.session_id FROM sys.dm_pdw_exec_sessions s JOIN sys.dm_pdw_exec_requests r \
             ON r.session_id = s.session_id WHERE r.command LIKE 'SELECT ''phaseline:{mark}''%' \
             AND s.status IN ('Active', 'Idle') AND s.session_id <> SESSION_ID()"
        );
        let ids = link.rows(Request::Batch(&found)).await?;
        return Ok((!ids.is_empty()).then(|| ids.iter().map(|id| format!("KILL '{}'", id[0])).collect()));
    }
    let lives = format!("{CLEAR_ERRORS} SELECT 1 WHERE {}", is_held(&format!("N'phaseline:{mark}'")));
    if link.rows(Request::Batch(&lives)).await?.is_empty() {
        return Ok(None);
    }
    let numbered = |id: &str| is_held(&format!("N'phaseline:{mark}:'+CAST({id} AS nvarchar(11))"));
    let found = format!("{CLEAR_ERRORS} SELECT session_id FROM sys.dm_exec_sessions WHERE {}", numbered("session_id"));
    let ids = link.rows(Request::Batch(&found)).await?;
    // Numbers are soon given out again, so the lock is tested once more.
    Ok(Some(ids.iter().map(|id| format!("IF {} KILL {}", numbered(&id[0]), id[0])).collect()))
}

pub async fn end(link: &mut Link, mark: Mark) -> Result<()> {
    let (started, mut refusal) = (Instant::now(), String::new());
    while let Some(kills) = kills(link, mark).await? {
        if started.elapsed() > PATIENCE {
            let name = &link.server.name;
            return Err(Failure::connection(format!(
                "an earlier attempt's session in {name} has not ended{refusal}; it may be rolling back, or this login \
                 may lack the rights to see and KILL it"
            ))
            .transient());
        }
        for kill in kills {
            match link.own(&kill).await {
                Err(failure) if failure.kind == FailureKind::Sql => refusal = format!(" ({failure})"),
                killed => killed?,
            }
        }
        sleep(LOOK_EVERY).await;
    }
    Ok(())
}
