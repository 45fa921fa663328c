//! Makes sure that a file is an xlsx workbook, and one that can be unpacked within the limits.

use std::fs;
use std::io::{BufRead, BufReader, Read, Seek};

use phaseline_values::{Failure, Result};
use zip::ZipArchive;

use crate::file::MAX_ROW_BYTES;
use crate::file::decoding::{OFFICE_MAGIC, ZIP_MAGIC};
use crate::file::input::CHUNK_BYTES;
use crate::relay::RowSender;

const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// The parts that are held in memory, by how their names end. Sheets are streamed.
const HELD_PARTS: &[(&str, u64)] = &[
    ("sharedstrings.xml", 256 << 20),
    ("styles.xml", 32 << 20),
    ("workbook.xml", 32 << 20),
    ("theme1.xml", 32 << 20),
    (".rels", 32 << 20),
];
/// Real parts pack some tenfold. One may be this many times its packed size, plus a 64th of its limit.
const MAX_PACKING: u64 = 200;

pub(super) fn check(mut file: &fs::File, name: &str, rows: &RowSender) -> Result<()> {
    let refuse = |what: &str| Err(Failure::data(format!("{name} {what}")));
    let mut start = Vec::new();
    file.rewind().and_then(|()| file.take(4).read_to_end(&mut start)).map_err(|error| damaged(name, error))?;
    match start.as_slice() {
        ZIP_MAGIC => {}
        OFFICE_MAGIC => {
            return refuse(
                "is an old .xls workbook, or is encrypted with a password; save it as xlsx with no password",
            );
        }
        [] => return refuse("is empty, and so not an xlsx workbook"),
        _ => return refuse("is not an xlsx workbook; if it is text, set `format` to `csv` or `json`"),
    }
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|error| damaged(name, error))?;
    if archive.index_for_name("content.xml").is_some() {
        return refuse("is an OpenDocument file (.ods); save it as xlsx");
    }
    if archive.index_for_name("xl/workbook.bin").is_some() {
        return refuse("is a binary workbook (.xlsb); save it as xlsx");
    }

    let (mut parts, mut total) = (Vec::new(), 0u64);
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index).map_err(|error| damaged(name, error))?;
        let path = part.name().map_err(|error| damaged(name, error))?.into_owned();
        let held = HELD_PARTS.iter().find(|(ending, _)| path.to_ascii_lowercase().ends_with(ending));
        let limit = held.map_or(MAX_UNPACKED_BYTES, |&(_, limit)| limit);
        total = total.saturating_add(part.size());
        let excess = if total > MAX_UNPACKED_BYTES {
            format!("it unpacks to more than {} GiB", MAX_UNPACKED_BYTES >> 30)
        } else if part.size() > limit {
            format!("its part {path} unpacks to more than {} MiB", limit >> 20)
        } else if part.size() > part.compressed_size().saturating_mul(MAX_PACKING).saturating_add(limit / 64) {
            format!("its part {path} unpacks to more than {MAX_PACKING} times its size")
        } else {
            parts.push(path);
            continue;
        };
        return refuse(&format!("is too large: {excess}, which is the limit; save the data as CSV"));
    }
    // The XML parser holds each text whole. Unpacking also fails if a part is larger than it claims.
    for (index, path) in parts.iter().enumerate() {
        let part = archive.by_index(index).map_err(|error| damaged(name, error))?;

        let mut part = BufReader::with_capacity(CHUNK_BYTES, part);
        let mut text_bytes = 0;
        while let chunk @ [_, ..] = part.fill_buf().map_err(|error| damaged(name, error))? {
            rows.check_wanted()?;
            let length = chunk.len();
            text_bytes = memchr::memrchr(b'<', chunk).map_or(text_bytes + length, |tag| length - tag);
            if text_bytes > MAX_ROW_BYTES {
                let limit = MAX_ROW_BYTES >> 20;
                return refuse(&format!("has a text of more than {limit} MiB in {path}, which is the limit"));
            }

            part.consume(length);
        }
    }
    file.rewind().map_err(|error| damaged(name, error))
}

pub(super) fn damaged(name: &str, error: impl std::fmt::Display) -> Failure {
    Failure::data(format!("{name} cannot be read as an xlsx workbook; it may be damaged or cut short: {error}"))
}
