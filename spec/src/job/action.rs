//! What a step does.

use super::fields::Fields;
use super::kind::{Kind, is_on_database};
use super::per_row::{RowOptions, not_per_row};
use super::script::Source;
use super::sql_step::{SqlOptions, Transaction};
use super::step::Draft;
use super::{Reader, table_name};
use crate::diagnostic::Fault;
use crate::plan::{Action, Convert, Phase, ReadTable, ScriptFiles, TableName, WriteTable};

pub enum Work<'n> {
    Ready(Action),
    /// SQL that is not yet read.
    Script(Source<'n>, Runner),
    /// `scripts_from`, which waits for its connection's options.
    Files(ScriptFiles, RowOptions),
    /// The step has a fault.
    Unknown,
}

pub enum Runner {
    Engine,
    Database(SqlOptions),
    PerRow(RowOptions),
    /// The SQL is the `where` of this publish.
    Slice(Box<WriteTable>),
}

impl Reader<'_> {
    /// Also notes on `draft` the step's role, and the connection and the file that it uses.
    pub(super) fn work<'n>(&mut self, kind: Kind, fields: &Fields<'n>, draft: &mut Draft<'n>) -> Option<Work<'n>> {
        let phase = draft.phase;
        draft.role.takes_rows = phase == Phase::Publish || kind == Kind::Schema;
        (draft.role.is_check, draft.role.passes_on) = (kind == Kind::Check, kind == Kind::Check);
        if phase == Phase::Ingest || kind == Kind::File {
            draft.conversion = self.conversion(fields, draft);
        }
        let action = match kind {
            Kind::Sql | Kind::Scripts | Kind::Check if !is_on_database(fields, phase) => {
                return self.source(fields).filter(|_| fields.sound).map(|source| Work::Script(source, Runner::Engine));
            }
            Kind::Sql | Kind::Scripts if phase != Phase::Ingest && self.is_per_row(fields)? => {
                return self.per_row_work(kind, fields, draft);
            }
            Kind::Sql | Kind::Scripts | Kind::Check => {
                let connection = self.require_connection(fields, draft);
                let options = self.sql_options(fields, phase);
                draft.role.passes_on |= phase == Phase::Transform && !options.makes_dataset;
                if options.transaction == Some(Transaction::Row) {
                    return self.missing(fields, not_per_row(fields.get("transaction")?, "transaction: row"));
                }
                let source = self.source(fields)?;
                return connection.map(|_| Work::Script(source, Runner::Database(options)));
            }
            Kind::Schema => {
                let (columns, row_errors) = (self.schema(fields.get("schema")?), self.row_errors(fields, draft));
                Action::Convert(Convert { columns: columns?, row_errors: row_errors? })
            }
            Kind::Rows => Action::Rows(self.rows(fields.get("rows")?)?),
            Kind::Table => {
                let (connection, table) = (self.require_connection(fields, draft), self.table_name(fields));
                if phase == Phase::Publish {
                    return self.table_publish(fields, draft, connection.zip(table));
                }
                Action::ReadTable(ReadTable { connection: connection?, table: table? })
            }
            Kind::File => self.file_action(fields, draft)?,
        };
        Some(Work::Ready(action))
    }

    fn conversion(&mut self, fields: &Fields<'_>, draft: &mut Draft<'_>) -> Option<Convert> {
        let columns = fields.get("schema").map_or(Some(Vec::new()), |field| self.schema(field));
        let conversion = Convert { row_errors: self.row_errors(fields, draft)?, columns: columns? };
        Some(conversion).filter(|conversion| *conversion != Convert::default())
    }

    pub(super) fn require_connection(&mut self, fields: &Fields<'_>, draft: &mut Draft<'_>) -> Option<String> {
        draft.connection = match fields.get("connection") {
            Some(field) => self.connection_name(field),
            None => {
                let fault = Fault::new(fields.at, format!("this {} step needs a `connection`", draft.phase.name()));
                self.missing(fields, fault.hint("name the database that it uses, as in `connection: dw`"))
            }
        };
        draft.connection.as_ref().map(|name| name.text.clone())
    }

    fn table_name(&mut self, fields: &Fields<'_>) -> Option<TableName> {
        let field = fields.get("table")?;
        let name = self.path(field)?;
        let fault = || field.wants("a name such as totals, reports.totals or '\"Odd.Name\"'", &name.text);
        table_name::parse(&name.text).or_else(|| self.faults.refuse(fault()))
    }
}
