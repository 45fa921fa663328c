//! Walks over a column's values as text, and keeps the ones that a reader refuses.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType};

use super::Reject;
use crate::text::Texts;
use crate::{Misfit, Result};

pub struct Source<'a> {
    pub array: &'a ArrayRef,
    pub rejects: Vec<Reject>,
}

impl Source<'_> {
    /// Calls `read` with the row and the text of each value that is not NULL.
    #[inline]
    pub fn each(&mut self, mut read: impl FnMut(usize, &[u8]) -> Result<(), Misfit>) -> Result<()> {
        let rejects = &mut self.rejects;
        let mut note = |row, outcome: Result<(), Misfit>| {
            if let Err(misfit) = outcome {
                rejects.push(Reject { row, misfit });
            }
        };
        if let Some(strings) = self.array.as_string_opt::<i32>() {
            for (row, text) in strings.iter().enumerate() {
                if let Some(text) = text {
                    note(row, read(row, text.as_bytes()));
                }
            }
            return Ok(());
        }
        let (texts, mut text) = (Texts::new(self.array)?, Vec::new());
        for row in 0..self.array.len() {
            text.clear();
            match texts.write(row, &mut text) {
                Ok(true) => note(row, read(row, &text)),
                Ok(false) => {}
                Err(_) => note(row, Err(Misfit::OutOfRange)),
            }
        }
        Ok(())
    }

    /// Reads each value without the blanks around it.
    pub fn values<N: Clone + Default>(&mut self, read: impl Fn(&[u8]) -> Result<N, Misfit>) -> Result<Vec<N>> {
        let mut values = vec![N::default(); self.array.len()];
        self.each(|row, text| read(text.trim_ascii()).map(|value| values[row] = value))?;
        Ok(values)
    }

    pub fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        read: impl Fn(&[u8]) -> Result<T::Native, Misfit>,
    ) -> Result<ArrayRef> {
        let array = PrimitiveArray::<T>::new(self.values(read)?.into(), self.array.logical_nulls());
        Ok(Arc::new(array.with_data_type(data_type.clone())))
    }
}
