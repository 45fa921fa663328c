//! A closer look at one step: its SQL, its statements and its rejected rows.

use futures::stream::BoxStream;
use phaseline_proto::v1::{Chunk, StepDetail, StepRef};
use tonic::Status;

use super::{Call, Service};

impl Service {
    pub(super) async fn step_detail(&self, _call: Call<StepRef>) -> Result<StepDetail, Status> {
        Err(Status::unimplemented("GetStep"))
    }

    pub(super) async fn rejected_rows(
        &self,
        _call: Call<StepRef>,
    ) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
        Err(Status::unimplemented("DownloadRejectedRows"))
    }
}
