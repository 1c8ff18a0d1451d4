//! Turns descriptors into a list of messages that refer to one another by their places in it.

use std::collections::HashMap;

use prost_reflect::{Cardinality, DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::files::{self, Imports};
use super::well_known::WellKnown;
use super::wire::{Wire, read_indexes};
use crate::model::json::FieldName;
use crate::model::wire::Put;

/// A message's place in [`Schema::messages`].
pub type MessageId = usize;

pub struct Schema {
    pub(super) messages: Vec<Message>,
    /// The outermost messages of the file itself, and not of its imports, in its order.
    top: Vec<MessageId>,
}

pub struct Message {
    name: String,
    /// By number.
    pub fields: Vec<Field>,
    pub oneofs: usize,
    pub well_known: Option<WellKnown>,
    /// Whether it is an ordinary message with no oneof, list, map or message in it.
    pub is_flat: bool,
    /// The messages that are declared inside it.
    nested: Vec<MessageId>,
}

pub struct Field {
    pub name: FieldName,
    pub number: u32,
    pub of: Type,
    pub shape: Shape,
    /// How one value of it is delimited.
    pub wire: Wire,
    /// Its place among the message's oneofs.
    pub oneof: Option<usize>,
    pub is_required: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One value, which is its type's default unless it is set.
    Implicit,
    /// One value, or none.
    Optional,
    List {
        is_packed: bool,
    },
    /// A list of messages with a key and a value.
    Map,
}

pub enum Type {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Bool,
    String,
    Bytes,
    Enum(Vec<(i32, String)>),
    Null,
    Message(MessageId),
}

impl Message {
    #[inline]
    pub fn place_of(&self, number: u32) -> Option<usize> {
        let guess = number.wrapping_sub(1) as usize;
        if self.fields.get(guess).is_some_and(|field| field.number == number) {
            return Some(guess);
        }
        self.fields.binary_search_by_key(&number, |field| field.number).ok()
    }
}

impl Schema {
    pub fn parse(name: &str, imports: Imports) -> Result<Self, String> {
        // A message index counts the messages that the registry's text declares. `map<K, V>` declares none.
        let text = imports(name)?.unwrap_or_default();
        let declares_map_entries = text.contains("map_entry") || files::compiled_file(&text).is_some();
        Ok(Self::of_file(&files::compile(name, imports)?, declares_map_entries))
    }

    /// A compiler puts the file that it was given last, after its imports.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self, String> {
        let pool = DescriptorPool::decode(bytes).map_err(|error| error.to_string())?;
        let file = pool.files().last().ok_or("it has no files")?;
        Ok(Self::of_file(&file, false))
    }

    fn of_file(file: &FileDescriptor, declares_map_entries: bool) -> Self {
        let all: Vec<_> = file.parent_pool().all_messages().collect();
        let ids: HashMap<_, _> = all.iter().map(MessageDescriptor::full_name).zip(0..).collect();
        let message = |descriptor: &MessageDescriptor| {
            let oneofs: Vec<_> = descriptor.oneofs().filter(|oneof| oneof.fields().len() > 1).collect();
            let field = |field: FieldDescriptor| {
                let oneof = oneofs.iter().position(|oneof| Some(oneof) == field.containing_oneof().as_ref());
                Field::new(&field, oneof, &ids)
            };
            let fields: Vec<_> = descriptor.fields().map(field).collect();
            let nested =
                descriptor.child_messages().filter(|child| declares_map_entries || !child.is_map_entry());
            let well_known = WellKnown::named(descriptor.full_name());
            Message {
                name: descriptor.full_name().into(),
                is_flat: well_known.is_none() && oneofs.is_empty() && fields.iter().all(Field::is_scalar),
                well_known,
                fields,
                oneofs: oneofs.len(),
                nested: nested.map(|child| ids[child.full_name()]).collect(),
            }
        };
        let top = file.messages().map(|message| ids[message.full_name()]).collect();
        Self { messages: all.iter().map(message).collect(), top }
    }

    /// A name may lack its package, as long as that leaves one message.
    pub fn find_by_name(&self, name: Option<&str>) -> Result<MessageId, String> {
        let all = 0..self.messages.len();
        let name_of = |id: &MessageId| self.messages[*id].name.as_str();
        let found: Vec<_> = match name {
            None => self.top.clone(),
            Some(name) if all.clone().any(|id| name_of(&id) == name) => {
                all.filter(|id| name_of(id) == name).collect()
            }
            Some(name) => all.filter(|id| name_of(id).ends_with(&format!(".{name}"))).collect(),
        };
        let list = |ids: &[MessageId]| ids.iter().map(name_of).collect::<Vec<_>>().join(", ");
        match (&found[..], name) {
            ([only], _) => Ok(*only),
            ([], Some(name)) => Err(format!("it has no message `{name}`; it has {:.300}", list(&self.top))),
            ([], None) => Err("it has no message".into()),
            (several, _) => Err(format!("say with `message` which one is meant: {:.300}", list(several))),
        }
    }

    /// Reads the indexes with which a framed value names its message, and gives back the rest.
    #[inline]
    pub fn find_by_indexes<'a>(&self, bytes: &'a [u8]) -> Result<(MessageId, &'a [u8]), String> {
        let ((indexes, body), mut choices, mut found) = (read_indexes(bytes)?, &self.top, 0);
        for index in &indexes {
            found = *choices
                .get(*index)
                .ok_or_else(|| format!("it has no message at the indexes {indexes:?}"))?;
            choices = &self.messages[found].nested;
        }
        Ok((found, body))
    }

    pub fn write_indexes(&self, message: MessageId, out: &mut Vec<u8>) -> Result<(), String> {
        let indexes = self.indexes_among(&self.top, message);
        match &indexes.ok_or("that message is in an import, and not in the subject's own file")?[..] {
            [0] => out.push(0),
            indexes => [indexes.len()].iter().chain(indexes).for_each(|number| out.int(*number as i64)),
        }
        Ok(())
    }

    fn indexes_among(&self, choices: &[MessageId], message: MessageId) -> Option<Vec<usize>> {
        choices.iter().enumerate().find_map(|(index, id)| {
            let inner = if *id == message {
                Vec::new()
            } else {
                self.indexes_among(&self.messages[*id].nested, message)?
            };
            Some([vec![index], inner].concat())
        })
    }
}

impl Field {
    fn is_scalar(&self) -> bool {
        matches!(self.shape, Shape::Implicit | Shape::Optional) && !matches!(self.of, Type::Message(_))
    }

    fn new(field: &FieldDescriptor, oneof: Option<usize>, ids: &HashMap<&str, MessageId>) -> Self {
        let (of, wire) = match field.kind() {
            Kind::Double => (Type::Double, Wire::Fixed64),
            Kind::Float => (Type::Float, Wire::Fixed32),
            Kind::Int32 => (Type::Int32, Wire::Varint),
            Kind::Int64 => (Type::Int64, Wire::Varint),
            Kind::Uint32 => (Type::Uint32, Wire::Varint),
            Kind::Uint64 => (Type::Uint64, Wire::Varint),
            Kind::Sint32 => (Type::Sint32, Wire::Varint),
            Kind::Sint64 => (Type::Sint64, Wire::Varint),
            Kind::Fixed32 => (Type::Uint32, Wire::Fixed32),
            Kind::Fixed64 => (Type::Uint64, Wire::Fixed64),
            Kind::Sfixed32 => (Type::Int32, Wire::Fixed32),
            Kind::Sfixed64 => (Type::Int64, Wire::Fixed64),
            Kind::Bool => (Type::Bool, Wire::Varint),
            Kind::String => (Type::String, Wire::Length),
            Kind::Bytes => (Type::Bytes, Wire::Length),
            Kind::Enum(values) if values.full_name() == "google.protobuf.NullValue" => {
                (Type::Null, Wire::Varint)
            }
            Kind::Enum(values) => {
                // Of two names for one number, the first in the file counts.
                let declared = values.enum_descriptor_proto().value.iter();
                (
                    Type::Enum(declared.map(|value| (value.number(), value.name().into())).collect()),
                    Wire::Varint,
                )
            }
            Kind::Message(message) => (
                Type::Message(ids[message.full_name()]),
                if field.is_group() { Wire::Group } else { Wire::Length },
            ),
        };
        let shape = if field.is_map() {
            Shape::Map
        } else if field.is_list() {
            Shape::List { is_packed: field.is_packed() }
        } else if field.supports_presence() {
            Shape::Optional
        } else {
            Shape::Implicit
        };
        let is_required = field.cardinality() == Cardinality::Required;
        Self {
            name: FieldName::new(field.name()),
            number: field.number(),
            of,
            shape,
            wire,
            oneof,
            is_required,
        }
    }
}
