//! Why a value cannot be read or written, and in which field.

use super::ReadOptions;
use crate::model::json::{Doc, MAX_DEPTH, Value};
use crate::model::units::show_size;

pub type Result<T> = std::result::Result<T, Fault>;

/// Boxed, so that a result is small on the path that succeeds.
pub struct Fault(Box<Details>);

struct Details {
    /// From the innermost field outwards.
    fields: Vec<String>,
    why: String,
}

impl Fault {
    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        self.0.fields.push(name.into());
        self
    }

    pub fn describe(self) -> String {
        let Details { mut fields, why } = *self.0;
        if fields.is_empty() {
            return why;
        }
        fields.reverse();
        format!("the field `{:.120}`: {why}", fields.join("."))
    }

    /// For a value that is to be written, and is not what its type needs.
    #[cold]
    pub fn expected(what: &str, value: Value) -> Self {
        format!("the schema wants {what}, and this is {}", value.type_name()).into()
    }
}

impl<T: Into<String>> From<T> for Fault {
    #[cold]
    fn from(why: T) -> Self {
        Self(Box::new(Details { fields: Vec::new(), why: why.into() }))
    }
}

/// Holds a value that is being read to the limits of a JSON record. A few bytes can stand for any number
/// of nulls or defaults, so the size is checked at every item and record.
#[inline]
pub fn check_limits(doc: &Doc, depth: usize, options: ReadOptions) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(format!("it nests deeper than {MAX_DEPTH} levels").into());
    }
    if doc.text().len() > options.max_bytes {
        return Err(too_large(options));
    }
    Ok(())
}

#[cold]
pub fn too_large(options: ReadOptions) -> Fault {
    format!("as JSON it is larger than max_record ({})", show_size(options.max_bytes)).into()
}
