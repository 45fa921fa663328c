//! Tells what was made of a column, wherever its writer may have meant something else.

use super::clues::*;
use super::survey::{Column, Survey};
use super::{Kind, Stretch};
use crate::column::Spelling;

const MOST_REMARKS: usize = 30;

impl Survey {
    /// At most one on each of those columns. There is a stretch for each file.
    pub fn remarks(&self, columns: impl Iterator<Item = usize>, stretches: &[Stretch]) -> Vec<String> {
        let lookalikes = self.lookalikes();
        let remark = |index: usize| match lookalikes[index] {
            true => self.on_lookalike(index),
            false => self
                .on_shortened(index)
                .or_else(|| self.on_respelled(index, stretches))
                .or_else(|| self.on_strays(index)),
        };
        let mut remarks: Vec<_> = columns.filter_map(remark).collect();
        if remarks.len() > MOST_REMARKS {
            let more = remarks.drain(MOST_REMARKS - 1..).count();
            remarks.push(format!("and remarks of that sort on {more} more columns"));
        }
        remarks
    }

    fn first(&self, index: usize, clues: Clues) -> Option<(String, &str)> {
        self.files.iter().find_map(|file| file.first(index, clues))
    }

    fn on_lookalike(&self, index: usize) -> Option<String> {
        let Column { name, spelling, .. } = &self.columns[index];
        let (place, value) = self.first(index, ODD_NUMBER).filter(|_| *spelling == Some(Spelling::Any))?;
        Some(format!(
            "column {name:?} is text, since {value:?} ({place}) may be a list or a code; \
             if it is a number, give the column a type with `schema`"
        ))
    }

    fn on_shortened(&self, index: usize) -> Option<String> {
        let ((place, value), name) = (self.first(index, SHORTENED)?, &self.columns[index].name);
        Some(format!(
            "column {name:?} has {value:?} ({place}), which is how a spreadsheet shortens a long number; \
             if it is an id, its last digits are lost: export it again as text"
        ))
    }

    fn on_respelled(&self, index: usize, stretches: &[Stretch]) -> Option<String> {
        let name = &self.columns[index].name;
        self.files.iter().zip(stretches).find_map(|(file, stretch)| {
            let notation = stretch.notations.get(name).filter(|notation| notation.check().is_ok())?;
            // The best example is one that could have been read in another way.
            let (what, examples) = match notation.kind? {
                Kind::Numbers => ("numbers", [LONE_POINT | LONE_COMMA, ODD_NUMBER]),
                Kind::Dates => ("dates or times", [EITHER_FIRST, ODD_DATE]),
                Kind::Booleans => ("booleans", [ODD_BOOLEAN; 2]),
            };
            examples.into_iter().find_map(|clues| {
                let ((place, value), mut standard) = (file.first(index, clues)?, String::new());
                notation.rewrite(value, notation.kind, &mut standard).filter(|()| standard != value.trim())?;
                Some(format!("column {name:?} is read as {what}: {value:?} ({place}) is {standard}"))
            })
        })
    }

    /// For a column that is mostly in another notation, and is text only because of its other values.
    fn on_strays(&self, index: usize) -> Option<String> {
        let Column { name, spelling, values, odd_values, clues, .. } = &self.columns[index];
        if *spelling != Some(Spelling::Any) || odd_values * 2 < *values || clues & ADDRESS != 0 {
            return None;
        }
        let (place, value) = self.first(index, IS_TEXT)?;
        Some(format!(
            "column {name:?} is text, and sorts and compares as text, though {odd_values} of its {values} values are \
             numbers or dates: {place} has {value:?}; if that stands for no value, list it in `null_values`, \
             or give the column a type with `schema`"
        ))
    }
}
