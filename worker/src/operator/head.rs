//! Decides where the rows of a chain's ingest go: straight on to the next step, or after all into its dataset.
//!
//! The first rows are held until they show that streaming will pay and can work, and until the publish asks for them.
//! Up to then, turning back costs nothing. Later it means reading the source again.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};

use phaseline_drivers::Observer;
use phaseline_proto::v1::{self, Success};
use phaseline_spec::ConnectionInfo;
use phaseline_spec::plan::{Action, FileFormat, ReadFile, Step};
use phaseline_spec::sql::Dialect;

use phaseline_values::notation::{Notation, Origin, Stated, Stretch, Survey};
use phaseline_values::offload::offload;
use phaseline_values::{BatchSink, Failure, Result};
use tokio::time::{Instant, timeout};

use super::chain::{Followers, Following};
use super::pipe::Typing;

/// Less than this gains nothing from streaming, and keeps its dataset for a retry or a rerun.
const HELD_BYTES: usize = 4 << 20;
/// A source that takes longer over those would keep the target's transaction open for little gain. A target that takes
/// longer to get ready is waiting for a lock, which may be the source's.
const PATIENCE_AT_START: Duration = Duration::from_secs(5);
/// A database's rows are not left waiting longer: its server may hang up, or its locks be what holds up the target.
const LONGEST_STALL: Duration = Duration::from_secs(30);

pub struct Head {
    followers: Followers,
    publish: String,
    typing: Typing,
    /// The text goes straight to a text file, which rewrites only columns that are all numbers or all dates.
    keeps_text: bool,
    /// A table's rows are counted as they are loaded.
    counts_rows: bool,
    file: Option<Box<ReadFile>>,
    schema: SchemaRef,
    state: State,
    following: Option<Following>,
    /// The claim is the publish's now.
    pub has_handed_over: bool,
}

enum State {
    Holding {
        batches: Vec<RecordBatch>,
        bytes: usize,
        since: Option<Instant>,
    },
    Flowing,
    Storing,
    /// Rows have gone by that the dataset would need.
    Lost,
}

/// What is left to do after the ingest's last row.
pub enum Rest {
    Store(Vec<RecordBatch>),
    Streamed { rows: u64 },
}

fn dialect(operator: &v1::Operator) -> Option<Dialect> {
    match ConnectionInfo::from_url(&operator.connection_url) {
        Ok(ConnectionInfo::Database { dialect, .. }) => Some(dialect),
        _ => None,
    }
}

impl Head {
    /// `None` if these steps must not stream, whatever their rows.
    pub fn new(given: &v1::Operator, ingest: &Step, publish: &Step, followers: Followers) -> Option<Self> {
        let target = followers.operators.last().and_then(dialect);
        // No URL tells for sure that two databases are different ones.
        let readers_block = !matches!(target, None | Some(Dialect::Postgres | Dialect::Oracle));
        // A MySQL trigger can write to a table that no rollback restores, which a failing ingest must not have caused.
        if readers_block && dialect(given) == target || target == Some(Dialect::Mysql) {
            return None;
        }
        let typing = match &publish.action {
            Action::WriteFile(file) if file.format == FileFormat::Xlsx => return None,
            Action::WriteFile(file) if file.format == FileFormat::Csv && file.decimal_separator == '.' => {
                Typing::Ignored
            }
            _ if matches!(target, None | Some(Dialect::Postgres)) => Typing::FromColumns,
            _ => Typing::FromWhole,
        };
        Some(Self {
            publish: publish.name.clone(),
            typing,
            keeps_text: typing == Typing::Ignored && followers.operators.len() == 1,
            counts_rows: target.is_none(),
            file: if let Action::ReadFile(file) = &ingest.action { Some(file.clone()) } else { None },
            schema: Arc::new(Schema::empty()),
            state: State::Holding { batches: Vec::new(), bytes: 0, since: None },
            following: None,
            has_handed_over: false,
            followers,
        })
    }

    /// Leaves all further rows to the dataset.
    pub fn store(&mut self) {
        self.following.iter().for_each(Following::give_up);
        self.state = State::Storing;
    }

    /// A later result takes the place of the earlier one, so nothing needs to be read again.
    pub fn start(&mut self, schema: SchemaRef) {
        self.schema = schema;
        match &mut self.state {
            State::Holding { batches, bytes, since } => (*batches, *bytes, *since) = Default::default(),
            _ => self.store(),
        }
    }

    /// Returns the batches that go into the dataset.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let (batches, bytes, since) = match &mut self.state {
            State::Holding { batches, bytes, since } => (batches, bytes, since),
            State::Flowing => return self.pass_on(batch).await.map(|()| Vec::new()),
            State::Storing => return Ok(vec![batch]),
            State::Lost => return Err(Failure::stopped()),
        };
        let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        *bytes += sizes.sum::<usize>();
        batches.push(batch);
        let is_slow = since.get_or_insert_with(Instant::now).elapsed() > PATIENCE_AT_START;
        if *bytes < HELD_BYTES && !is_slow {
            return Ok(Vec::new());
        }
        let held = std::mem::take(batches);
        if is_slow || !self.looks_streamable(&held).await? || !self.start_followers().await? {
            self.store();
            return Ok(held);
        }
        self.followers.attempt.say("the rows are streamed, with no dataset in between".into());
        self.state = State::Flowing;
        for batch in held {
            self.pass_on(batch).await?;
        }
        Ok(Vec::new())
    }

    pub fn set_notations(&mut self, stretches: &[Stretch]) {
        let mut notations = stretches.iter().flat_map(|stretch| stretch.notations.values());
        if matches!(self.state, State::Flowing) && notations.any(|notation| self.heeds(notation)) {
            self.lose("a column has numbers or dates in a notation that its first rows did not show");
        }
    }

    pub fn finish(&mut self) -> Result<Rest> {
        match (&mut self.state, &self.following) {
            (State::Holding { batches, .. }, _) => Ok(Rest::Store(std::mem::take(batches))),
            (State::Flowing, Some(following)) => Ok(Rest::Streamed { rows: following.outlet.rows }),
            (State::Storing, _) => Ok(Rest::Store(Vec::new())),
            _ => Err(Failure::stopped()),
        }
    }

    /// Waits for the followers. Returns their outcomes, and whether the source must be read again.
    pub async fn conclude(&mut self, ingested: Option<&Success>) -> (Vec<Result<Success, v1::Failure>>, bool) {
        let outcomes = match (self.following.take(), ingested.filter(|ingested| ingested.is_streamed())) {
            (Some(following), Some(ingested)) => following.complete(ingested.clone()).await,
            (Some(following), None) => {
                following.give_up();
                following.outcomes().await
            }
            (None, _) => Vec::new(),
        };
        (outcomes, matches!(self.state, State::Lost))
    }

    fn heeds(&self, notation: &Notation) -> bool {
        notation.decides_type() || !self.keeps_text && notation.changes_values()
    }

    /// False if the first rows already show that only all of them can tell what they mean.
    async fn looks_streamable(&mut self, held: &[RecordBatch]) -> Result<bool> {
        let goes_to_file = self.counts_rows && self.followers.operators.len() == 1;
        if goes_to_file && self.typing.needs_whole(&self.schema)
            || self.schema.fields().iter().any(|field| Notation::of(field).is_some())
        {
            return Ok(false);
        }
        let Some(file) = self.file.as_ref().filter(|file| file.format != FileFormat::Parquet) else { return Ok(true) };
        let stated = Stated::new(file.date_format.as_deref(), file.decimal_separator, file.thousands_separator)?;
        let (mut survey, held) = (Survey::new(&self.schema, stated), held.to_vec());
        let delimiter = (file.format == FileFormat::Csv).then(|| file.delimiter.map_or(',', char::from));
        let notations = offload(move || {
            survey.begin(Origin { delimiter, ..Origin::default() });
            for (index, values) in held.iter().flat_map(|batch| batch.columns().iter().enumerate()) {
                survey.observe(index, values, |_| 0);
            }
            Ok(survey.notations(0))
        });
        Ok(!notations.await?.values().any(|notation| self.heeds(notation)))
    }

    /// True once the publish asks for rows. If it fails before that, it will say why when it runs by itself.
    async fn start_followers(&mut self) -> Result<bool> {
        self.has_handed_over = true;
        self.followers.take_claim().await?;
        let (following, is_reading) = self.followers.start(self.typing);
        self.following.insert(following).outlet.start(self.schema.clone()).await?;
        Ok(matches!(timeout(PATIENCE_AT_START, is_reading).await, Ok(Ok(()))))
    }

    async fn pass_on(&mut self, batch: RecordBatch) -> Result<()> {
        let (State::Flowing, Some(following)) = (&self.state, &mut self.following) else {
            return Err(Failure::stopped());
        };
        if self.counts_rows {
            self.followers.attempt.add_rows(batch.num_rows() as u64);
        }
        let patience = if self.file.is_some() { Duration::MAX } else { LONGEST_STALL };
        timeout(patience, following.outlet.write(batch)).await.unwrap_or_else(|_| {
            self.lose(&format!("no rows were taken for {LONGEST_STALL:?}"));
            Err(Failure::stopped())
        })
    }

    fn lose(&mut self, reason: &str) {
        self.followers.attempt.say(format!("{reason}, so {} is rolled back and the source read again", self.publish));
        self.store();
        self.state = State::Lost;
    }
}
