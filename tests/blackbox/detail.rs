//! A step's attempts, statements and rejected rows.
