//! What one value says about its column. A column's clues are the union of its values'.

pub type Clues = u32;

pub const NO_NUMBER: Clues = 1;
pub const NO_DATE: Clues = 1 << 1;
pub const NO_TIME: Clues = 1 << 2;
/// It is none of the three.
pub const IS_TEXT: Clues = 1 << 3;

pub const TEXT: Clues = IS_TEXT | NO_NUMBER | NO_DATE | NO_TIME | NO_BOOLEAN;
pub const NUMBER: Clues = NO_DATE | NO_TIME | NO_BOOLEAN;
pub const DATE: Clues = NO_NUMBER | NO_TIME | NO_BOOLEAN;
pub const TIME: Clues = NO_NUMBER | NO_DATE | NO_BOOLEAN;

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
/// It is a number even with no other beside it, unlike the dialling code `+44`, the footnote `(5)` or the range `18-`.
pub const PLAIN_NUMBER: Clues = 1 << 12;

pub const DAY_FIRST: Clues = 1 << 13;
pub const MONTH_FIRST: Clues = 1 << 14;
pub const EITHER_FIRST: Clues = 1 << 15;
pub const SHORT_YEAR: Clues = 1 << 16;

/// `19.99` outside a CSV file, which may be a stored number, and so says nothing about the text beside it.
pub const STORED_POINT: Clues = 1 << 17;

/// It has a fraction that cannot be a group of thousands.
pub const FRACTION: Clues = 1 << 18;
/// It has both groups and a fraction, as no list has: `1.234,50`.
pub const GROUPS_AND_FRACTION: Clues = 1 << 19;
/// It may be a list of numbers with three digits each: `103,104,105`, `100 200`.
pub const EVEN_GROUPS: Clues = 1 << 20;
/// Its groups are hardly such a list: `1,234,567`, `250 000`.
pub const UNEVEN_GROUPS: Clues = 1 << 21;
/// `4.11111E+15`, which is what a spreadsheet leaves of a long id.
pub const SHORTENED: Clues = 1 << 22;

/// `31.01.2027`, whose writers mostly group thousands with points too.
pub const DOTTED_DATE: Clues = 1 << 23;

pub const NO_BOOLEAN: Clues = 1 << 24;
/// It is a boolean even with no other beside it.
pub const PLAIN_BOOLEAN: Clues = 1 << 25;
pub const ODD_BOOLEAN: Clues = 1 << 26;

/// `""` in a file that quotes every field, and so has no other way to leave one empty.
pub const BLANK: Clues = 1 << 27;

/// It is a whole number that such a list as [`EVEN_GROUPS`] hardly has beside it: `42`, `-950`.
pub const NO_ITEM: Clues = 1 << 28;
