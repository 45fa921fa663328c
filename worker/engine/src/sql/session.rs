//! Takes one query from text to rows.

use std::path::Path;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::context::{SQLOptions, SessionConfig, SessionContext};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::Analyzer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use phaseline_values::{BatchSource, Result};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::arithmetic::ExactOperators;
use super::coercions::Coercions;
use super::errors::{carried, explain, with_cast_columns};
use super::joins::{SortLargeJoins, stoppable};
use super::names::Names;
use super::postgres::{AsPostgres, numeric_placeholder};
use super::results::result_schema;
use super::serial::Serialize;
use super::table::Table;
use super::widening::{self, Microseconds};
use super::{rewrites, syntax};
use crate::columns::conform;
use crate::relay::{Piece, RowSender};

pub(super) struct Query {
    pub sql: String,
    pub tables: Vec<(String, Arc<dyn BatchSource>)>,
    pub timezone: String,
    pub memory_limit: usize,
    pub resources: Arc<RuntimeEnv>,
    /// Sources are read there, so that their I/O does not wait behind the engine's work.
    pub caller: Handle,
    pub abandoned: CancellationToken,
}

/// What all queries share: memory, room to spill, and no way to reach a file.
pub(super) fn resources(memory_limit: usize, spill_folder: Option<&Path>) -> Result<Arc<RuntimeEnv>, DataFusionError> {
    let mut builder = RuntimeEnvBuilder::new();
    if let Some(folder) = spill_folder {
        builder = builder.with_temp_file_path(folder);
    }
    let resources = builder
        .with_memory_pool(Arc::new(FairSpillPool::new(memory_limit)))
        .with_max_temp_directory_size(u64::MAX)
        .build_arc()?;
    resources.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(resources)
}

/// The query as DataFusion is to plan it.
pub(super) fn prepare(sql: &str, tables: &[(String, Arc<dyn BatchSource>)]) -> Result<(ast::Statement, Names)> {
    let mut statement = syntax::parse(sql)?;
    let names = Names::unify(&mut statement, tables);
    rewrites::apply(&mut statement)?;
    Ok((statement, names))
}

impl Query {
    pub async fn run(self, rows: RowSender) -> Result<()> {
        self.execute(&rows).await.map_err(|error| explain(&error, &self))
    }

    async fn execute(&self, rows: &RowSender) -> Result<(), DataFusionError> {
        let (statement, names) = prepare(&self.sql, &self.tables).map_err(carried)?;
        let session = self.session()?;
        for (name, source) in names.tables_in_use(&self.tables) {
            let table = Table::new(source.clone(), &names, &self.timezone, self.caller.clone());
            session.register_table(TableReference::bare(names.internal(name)), Arc::new(table))?;
        }
        let state = session.state();
        let plan = state.statement_to_plan(Statement::Statement(Box::new(statement))).await?;
        let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        only_queries.verify_plan(&plan).map_err(|_| carried(syntax::refusal(syntax::ONLY_QUERIES)))?;

        let optimized = stoppable(state.optimize(&plan)?, self.abandoned.clone())?;
        let operators = state.query_planner().create_physical_plan(&optimized, &state).await?;
        let mut batches = execute_stream(operators, state.task_ctx())?;
        let schema = result_schema(&plan, &batches.schema(), &names);
        rows.send(Piece::Columns(schema.clone())).await.map_err(carried)?;
        while let Some(batch) = batches.try_next().await.map_err(|error| with_cast_columns(error, &optimized, self))? {
            if batch.num_rows() > 0 {
                rows.send(Piece::Rows(conform(&batch, &schema).map_err(carried)?)).await.map_err(carried)?;
            }
        }
        Ok(())
    }

    fn session(&self) -> Result<SessionContext, DataFusionError> {
        // One partition keeps rows in order, and sums of floats the same from run to run.
        let mut config = SessionConfig::new().with_target_partitions(1);
        let options = config.options_mut();
        options.set("datafusion.execution.time_zone", &self.timezone)?;
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(self.memory_limit / 16);
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.map_string_types_to_utf8view = false;
        options.sql_parser.enable_subquery_sort_elimination = false;
        options.sql_parser.collect_spans = true;

        let microseconds = Arc::new(Microseconds { timezone: self.timezone.as_str().into() });
        let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(ExactOperators),
            Arc::new(AsPostgres { timezone: self.timezone.as_str().into() }),
            microseconds.clone(),
        ];
        planners.extend(SessionStateDefaults::default_expr_planners());
        let mut analyzer = Analyzer::new().rules;
        analyzer.insert(0, Arc::new(Coercions));
        let mut optimizer = PhysicalOptimizer::new().rules;
        optimizer.insert(0, Arc::new(Serialize::Unions));
        optimizer.insert(1, Arc::new(SortLargeJoins { budget: self.memory_limit / 4 }));
        optimizer.push(Arc::new(Serialize::Joins));
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(self.resources.clone())
            .with_expr_planners(planners)
            .with_type_planner(microseconds)
            .with_analyzer_rules(analyzer)
            .with_physical_optimizer_rules(optimizer);
        let session = SessionContext::new_with_state(state.build());
        widening::functions().chain([numeric_placeholder()]).for_each(|function| session.register_udf(function));
        Ok(session)
    }
}
