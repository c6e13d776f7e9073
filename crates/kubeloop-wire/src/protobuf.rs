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
mod value;

pub(crate) use de::decode;
pub(crate) use frames::read_status;
pub(crate) use reader::Reader;
