//! Pipelined rows against a model that takes them one at a time.

use phaseline_spec::plan::Access::{Autocommit, EachRow, Transaction};
use phaseline_spec::plan::OnRowError::Route;

use super::Step;
use crate::harness::{Db, on_every_database};
use crate::rows::{Collected, csv};

on_every_database!(rows_mean_what_they_would_one_at_a_time);

pub const TABLES: &str = "DROP TABLE IF EXISTS account; DROP TABLE IF EXISTS seen; CREATE TABLE seen (id int); \
    CREATE TABLE account (k int PRIMARY KEY, total int CHECK (total >= 0)); INSERT INTO account VALUES (0, 0), (1, 0), (2, 0)";
/// Whether a row fails depends on the rows before it.
pub const SCRIPT: &str = "INSERT INTO seen VALUES (?id?); UPDATE account SET total = total + ?delta? WHERE k = ?k?; \
    SELECT total FROM account WHERE k <= ?k? AND total % 2 = 0 ORDER BY k";

pub struct Model {
    pub input: Collected,
    pub output: String,
    pub failed: Vec<String>,
    /// The answer to [`Model::STATE`].
    pub state: String,
}

impl Model {
    pub const STATE: &str =
        "SELECT count(*), coalesce(sum(id), 0), (SELECT sum(total * (k + 1)) FROM account) FROM seen";

    /// Without `whole`, a failed row keeps its first statement.
    pub fn new(random: &mut fastrand::Rng, rows: usize, whole: bool) -> Self {
        let (mut lines, mut output, mut failed, mut totals, mut seen) =
            (Vec::new(), Vec::new(), Vec::new(), [0; 3], Vec::new());
        let rarity = random.choice([2, 10, 200]).unwrap();
        for id in 1..=rows {
            let (k, delta) = (random.usize(..3), if random.u32(..rarity) == 0 { -100_000 } else { random.i32(-4..5) });
            // MySQL does not count a row that stays as it was.
            let delta = if delta == 0 { 5 } else { delta };
            lines.push(format!("{id},{k},{delta}"));
            let fails = totals[k] + delta < 0;
            seen.extend((!fails || !whole).then_some(id));
            if fails {
                failed.push(id.to_string());
                continue;
            }
            totals[k] += delta;
            let mut found: Vec<_> = totals[..=k].iter().filter(|&total| total % 2 == 0).map(i32::to_string).collect();
            found.extend(found.is_empty().then(|| "NULL".into()));
            output.extend(found.iter().map(|total| format!("{id}|{k}|{delta}|{total}|2")));
        }
        let mut input = csv("id,k,delta", &lines.iter().map(String::as_str).collect::<Vec<_>>());
        let (all, cut) = (input.batches.remove(0), random.usize(..=rows));
        input.batches = vec![all.slice(0, cut), all.slice(cut, rows - cut)];
        let weighted = totals[0] + 2 * totals[1] + 3 * totals[2];
        let state = format!("{}|{}|{weighted}", seen.len(), seen.iter().sum::<usize>());
        Self { input, output: output.join(","), failed, state }
    }

    pub async fn assert_matches(&self, db: &Db, ran: &super::Ran) {
        assert_eq!(ran.output.text(), self.output);
        let errors = ran.errors.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
        let errors: Vec<_> =
            errors.map(|row| Collected { batches: vec![row], ..Collected::default() }.text()).collect();
        assert_eq!(errors.len(), self.failed.len());
        for (error, id) in errors.iter().zip(&self.failed) {
            assert!(
                error.starts_with(&format!("{id}|")) && error.contains(&format!("|row {id}, statement 2: ")),
                "{error}"
            );
        }
        assert_eq!(db.sql(Self::STATE).await, self.state);
    }
}

async fn rows_mean_what_they_would_one_at_a_time(db: &Db) {
    let mut random = fastrand::Rng::with_seed(4);
    for (access, whole, rows) in
        [(Transaction, true, db.rounds(1500)), (Autocommit, true, 80), (Autocommit, false, 50), (EachRow, true, 50)]
    {
        for _ in 0..db.rounds(4) {
            db.sql(TABLES).await;
            let model = Model::new(&mut random, rows, whole);
            let step = Step::new(db, access, SCRIPT).on_error(Route).with(|plan| plan.row_transactions = whole);
            model.assert_matches(db, &step.run(db, &model.input).await.unwrap()).await;
        }
    }
}
