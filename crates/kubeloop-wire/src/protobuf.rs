//! Cuts protobuf responses into objects, and decodes those as if they were JSON.
//!
//! There is no generated code. A table gives each field's JSON name and zero rule, and a serde
//! `Deserializer` that follows it feeds any type's ordinary `Deserialize` impl.

mod access;
mod check;
mod de;
mod fields;
mod frames;
mod metadata;
mod reader;
pub(crate) mod table;
pub(crate) mod tolerant;
mod value;

#[cfg(test)]
pub(crate) use check::check;
pub(crate) use de::decode;
pub(crate) use frames::read_status;
pub(crate) use metadata::details;
pub(crate) use reader::Reader;
