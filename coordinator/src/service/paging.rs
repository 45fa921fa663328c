//! The pages of a list.

use tonic::Status;

const DEFAULT_PAGE: u32 = 50;
pub const LARGEST_PAGE: u32 = 1000;

pub fn page_size(asked: u32) -> u32 {
    if asked == 0 { DEFAULT_PAGE } else { asked.min(LARGEST_PAGE) }
}

/// The id before which a page starts, in a list that has the newest first.
pub fn page_start(token: &str) -> Result<String, Status> {
    let id = if token.is_empty() { Ok(uuid::Uuid::max()) } else { uuid::Uuid::try_parse(token) };
    id.map(String::from).map_err(|_| Status::invalid_argument("the page token is not one that this call gave"))
}

/// Cuts what was read with one entry to spare down to `size`. Returns the next page's token, or `""` for the last.
pub fn end_page<T>(found: &mut Vec<T>, size: u32, token: impl Fn(&T) -> &String) -> String {
    let has_more = found.len() > size as usize;
    found.truncate(size as usize);
    found.last().filter(|_| has_more).map(token).cloned().unwrap_or_default()
}
