//! What one value says about its column. A column's clues are the union of its values'.

pub type Clues = u32;

pub const NO_NUMBER: Clues = 1;
pub const NO_DATE: Clues = 1 << 1;
pub const NO_TIME: Clues = 1 << 2;
/// It is none of the three.
pub const IS_TEXT: Clues = 1 << 3;

pub const TEXT: Clues = IS_TEXT | NO_NUMBER | NO_DATE | NO_TIME;
pub const NUMBER: Clues = NO_DATE | NO_TIME;
pub const DATE: Clues = NO_NUMBER | NO_TIME;
pub const TIME: Clues = NO_NUMBER | NO_DATE;

/// The standard notation writes it in another way.
pub const ODD_NUMBER: Clues = 1 << 4;
pub const ODD_DATE: Clues = 1 << 5;

/// It shows the decimal separator: `19.99` or `1,234,567`; `7,25` or `1.234.567`.
pub const POINT: Clues = 1 << 6;
pub const COMMA: Clues = 1 << 7;
/// It reads two ways: `1.234`; `1,234`.
pub const LONE_POINT: Clues = 1 << 8;
pub const LONE_COMMA: Clues = 1 << 9;

/// It may be a phone number or an IP address, unless some value is [`MEASURED`].
pub const ADDRESS: Clues = 1 << 10;
/// It has a minus, a fraction or groups that no address has.
pub const MEASURED: Clues = 1 << 11;
/// It is more than a plus and digits, as a country's dialling code is.
pub const NO_DIALLING_CODE: Clues = 1 << 12;

pub const DAY_FIRST: Clues = 1 << 13;
pub const MONTH_FIRST: Clues = 1 << 14;
pub const EITHER_FIRST: Clues = 1 << 15;
pub const SHORT_YEAR: Clues = 1 << 16;

/// `19.99` outside a CSV file, which may be a stored number, and so says nothing about the text beside it.
pub const STORED_POINT: Clues = 1 << 17;
