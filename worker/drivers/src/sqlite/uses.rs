//! What a statement does with each bound value, as its compiled program shows.
//!
//! SQLite gives a placeholder no type. `1.50` must be a number to compare as one, yet text to keep its spelling.

use std::collections::HashSet;

use rusqlite::Connection;

const TEXT_AFFINITY: u8 = b'B';
const AFFINITY_BITS: i64 = 0x47;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    /// Stored in a text column, compared with one, or joined to text.
    as_text: bool,
    /// Computed with, or met by any other affinity.
    as_number: bool,
    /// Stored in a column with no affinity.
    stored: bool,
    returned: bool,
}

impl Uses {
    pub fn keeps_spelling(self) -> bool {
        !self.as_number && (self.as_text || self.returned && !self.stored)
    }

    /// Text would serve, for a number that SQLite cannot hold.
    pub fn only_carries(self) -> bool {
        !self.as_number && (self.as_text || self.returned || self.stored)
    }

    /// It is tested or computed with, or goes to a column that is not for text.
    pub fn takes_number(self) -> bool {
        !self.as_text && (self.as_number || self.stored)
    }

    fn meet(&mut self, affinity: u8) {
        *(if affinity == TEXT_AFFINITY { &mut self.as_text } else { &mut self.as_number }) = true;
    }
}

/// An instruction: its name, and its five operands.
struct Op(String, i64, i64, i64, String, i64);

/// For each of the statement's `count` placeholders.
pub fn of(connection: &Connection, sql: &str, count: usize) -> rusqlite::Result<Vec<Uses>> {
    let mut statement = connection.prepare(&format!("EXPLAIN {sql}"))?;
    let ops = statement.raw_query().mapped(|row| {
        let text = row.get_ref(5)?.as_str().unwrap_or_default().to_owned();
        Ok((row.get::<_, i64>(0)?, Op(row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?, text, row.get(6)?)))
    });
    // The programs of triggers follow, with addresses and registers of their own.
    let ops = ops.zip(0..).take_while(|(op, address)| !op.as_ref().is_ok_and(|op| op.0 != *address));
    let program = ops.map(|(op, _)| Ok(op?.1)).collect::<rusqlite::Result<Vec<_>>>()?;
    Ok((1..=count as i64).map(|number| follow(&program, number)).collect())
}

fn follow(program: &[Op], number: i64) -> Uses {
    let mut open: Vec<_> = program.iter().filter(|op| op.0 == "Variable" && op.1 == number).map(|op| op.2).collect();
    let (mut uses, mut seen) = (Uses::default(), HashSet::new());
    while let Some(register) = open.pop() {
        if !seen.insert(register) {
            continue;
        }
        for &Op(ref name, p1, p2, p3, ref p4, p5) in program {
            let among = |count| (p1..p1 + count).contains(&register);
            match name.as_str() {
                "SCopy" if among(1) => open.push(p2),
                "Copy" if among(p3 + 1) => open.push(p2 + register - p1),
                "Affinity" | "MakeRecord" if among(p2) => match p4.as_bytes().get((register - p1) as usize) {
                    Some(&affinity) if affinity >= TEXT_AFFINITY => uses.meet(affinity),
                    _ => uses.stored = true,
                },
                "Eq" | "Ne" | "Lt" | "Le" | "Gt" | "Ge" if [p1, p3].contains(&register) => {
                    uses.meet((p5 & AFFINITY_BITS) as u8);
                }
                "Cast" if among(1) => uses.meet(p2 as u8),
                "Concat" if [p1, p2].contains(&register) => uses.as_text = true,
                "Add" | "Subtract" | "Multiply" | "Divide" | "Remainder" | "And" | "Or"
                    if [p1, p2].contains(&register) =>
                {
                    uses.as_number = true;
                }
                "If" | "IfNot" | "Not" | "IsTrue" if among(1) => uses.as_number = true,
                "ResultRow" if among(p2) => uses.returned = true,
                _ => {}
            }
        }
    }
    uses
}
