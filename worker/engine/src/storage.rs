//! Classifies the errors of disks and object stores.

use std::io::{self, ErrorKind};

use object_store::Error;
use phaseline_values::Failure;

pub(crate) const NOT_IN_STORE: &str = "it is not in the dataset store; coordinators and workers must all share one PHASELINE_DATA_URL, and keep its files";

/// `action` completes "cannot …", as in "read the file in.csv".
pub fn store_failure(action: &str, error: &Error) -> Failure {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    for cause in causes.filter_map(|cause| cause.downcast_ref::<io::Error>()) {
        if is_full(cause) {
            return Failure::connection(format!("cannot {action}: the store is full; free some space ({error})"))
                .transient();
        }
        // A store's own refusal, which another try would not change.
        if cause.kind() == ErrorKind::InvalidInput {
            return Failure::connection(format!("cannot {action}: {cause}"));
        }
    }
    match error {
        Error::NotFound { .. } => Failure::data(format!("cannot {action}: it does not exist")),
        Error::Precondition { .. } | Error::AlreadyExists { .. } => overtaken(action),
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            Failure::connection(format!("cannot {action}: the store denied access; check its credentials ({error})"))
        }
        Error::Generic { .. } | Error::JoinError { .. } => {
            Failure::connection(format!("cannot {action}: the store is unreachable or failing ({error})")).transient()
        }
        _ => Failure::connection(format!("cannot {action}: {error}")),
    }
}

pub(crate) fn overtaken(action: &str) -> Failure {
    Failure::connection(format!("cannot {action}: another writer replaced it at the same moment")).transient()
}

pub fn disk_failure(action: &str, error: &io::Error) -> Failure {
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return store_failure(action, error);
    }
    if is_full(error) {
        return Failure::connection(format!("cannot {action}: the disk is full; free some space")).transient();
    }
    Failure::data(match error.kind() {
        ErrorKind::NotFound => format!("cannot {action}: it does not exist; check the path"),
        ErrorKind::IsADirectory => format!("cannot {action}: it is a directory, not a file"),
        _ => format!("cannot {action}: {error}"),
    })
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
