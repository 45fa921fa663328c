//! Apache Parquet.

mod annotated;
mod group;
mod pages;
mod read;
mod thrift;
mod write;

pub(super) use read::read;
pub(super) use write::encode;
