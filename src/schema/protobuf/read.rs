//! Reads a Protobuf message into a document.
//!
//! Fields may come in any order and more than once, so a first pass notes where each is, and a second
//! writes them in the order of their numbers. A flat message as serializers write it takes one pass.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::types::{Field, Message, MessageId, Schema, Shape, Type};
use super::well_known::WellKnown;
use super::wire::{Raw, Wire, read_raw, read_tag};
use crate::model::Key;
use crate::model::json::Doc;
use crate::schema::ReadOptions;
use crate::schema::bytes::{Cursor, put_base64, put_text_field, unzigzag, utf8};
use crate::schema::fault::{Fault, Result, check_limits};

#[inline]
pub fn read(
    schema: &Schema,
    root: MessageId,
    body: &[u8],
    options: ReadOptions,
    doc: &mut Doc,
) -> Result<()> {
    Reader { messages: &schema.messages, options, doc }.message(root, body, 1)?;
    check_limits(doc, 0, options)
}

/// One occurrence of a field. It is small, since a value may hold millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    /// The field's place in its message.
    field: u32,
    /// Where its value starts.
    at: u32,
    /// Whether it is many numbers behind one length.
    is_packed: bool,
}

type AllFound = SmallVec<[Found; 24]>;

/// Gives the occurrences in the order of their fields. Those of unknown fields are left out.
#[inline]
fn find_fields(message: &Message, body: &[u8], all: &mut AllFound) -> Result<()> {
    let mut input = Cursor(body);
    while !input.0.is_empty() {
        let (number, wire) = read_tag(&mut input)?;
        let at = u32::try_from(body.len() - input.0.len()).map_err(|_| "it is larger than 4GiB")?;
        read_raw(&mut input, wire)?;
        let Some(place) = message.place_of(number) else { continue };
        let field = &message.fields[place];
        let is_packed = wire != field.wire;
        let may_be_packed = matches!(field.shape, Shape::List { .. }) && field.wire != Wire::Group;
        if is_packed && !(may_be_packed && wire == Wire::Length) {
            return Err(Fault::from("it was written as another type").in_field(&field.name));
        }
        all.push(Found { field: place as u32, at, is_packed });
    }
    if message.oneofs > 0 {
        keep_last_of_each_oneof(message, all);
    }
    if !all.is_sorted() {
        all.sort_unstable();
    }
    Ok(())
}

fn keep_last_of_each_oneof(message: &Message, all: &mut AllFound) {
    let oneof = |found: &Found| message.fields[found.field as usize].oneof;
    let mut last: SmallVec<[u32; 4]> = smallvec::smallvec![0; message.oneofs];
    for found in all.iter() {
        if let Some(oneof) = oneof(found) {
            last[oneof] = found.field;
        }
    }
    all.retain(|found| oneof(found).is_none_or(|oneof| last[oneof] == found.field));
}

impl Found {
    #[inline]
    fn raw(self, body: &[u8], wire: Wire) -> Result<Raw<'_>> {
        read_raw(&mut Cursor(&body[self.at as usize..]), wire)
    }
}

struct Reader<'a> {
    messages: &'a [Message],
    options: ReadOptions,
    doc: &'a mut Doc,
}

impl Reader<'_> {
    fn message(&mut self, id: MessageId, body: &[u8], depth: usize) -> Result<()> {
        check_limits(self.doc, depth, self.options)?;
        let (message, mut all) = (&self.messages[id], AllFound::new());
        if let Some(WellKnown::Scalar(scalar)) = message.well_known {
            return scalar.read(body, self.doc);
        }
        if message.is_flat && self.flat_message(message, body) {
            return Ok(());
        }
        find_fields(message, body, &mut all)?;
        match (message.well_known, &message.fields[..], all.first()) {
            (Some(WellKnown::Wrapper), [field], _) => self.field(field, body, &all, depth),
            (Some(WellKnown::AnyJson), fields, Some(first)) => {
                self.field(&fields[first.field as usize], body, &all[..1], depth)
            }
            (Some(WellKnown::AnyJson), _, None) => {
                self.doc.null();
                Ok(())
            }
            _ => self.fields(message, body, &all, depth),
        }
    }

    /// Gives `false`, with nothing written, unless the fields are sound, known, in order and not repeated.
    #[inline(never)]
    fn flat_message(&mut self, message: &Message, body: &[u8]) -> bool {
        let (map, mut input) = (self.doc.begin_map(), Cursor(body));
        let is_sound = message.fields.iter().all(|field| self.next_field(field, &mut input).is_ok());
        if is_sound && input.0.is_empty() {
            self.doc.end_flat(map);
            return true;
        }
        self.doc.abandon(map);
        false
    }

    /// Writes a field that is either next in the input, or not set.
    #[inline(always)]
    fn next_field(&mut self, field: &Field, input: &mut Cursor) -> Result<()> {
        let mut ahead = *input;
        if !ahead.0.is_empty() && ahead.varint()? == u64::from(field.number) << 3 | field.wire as u64 {
            match (&field.of, field.wire) {
                (Type::Int32, Wire::Varint) => {
                    self.doc.integer_field(&field.name, (ahead.varint()? as i32).into())
                }
                (Type::Int64, Wire::Varint) => self.doc.integer_field(&field.name, ahead.varint()? as i64),
                (Type::String, _) => {
                    put_text_field(&field.name, read_raw(&mut ahead, Wire::Length)?.bytes, self.doc)?
                }
                (_, wire) => self.other_field(field, read_raw(&mut ahead, wire)?)?,
            }
            *input = ahead;
        } else if field.shape == Shape::Implicit {
            self.other_field(field, Raw::default())?;
        } else if self.options.unset_is_null {
            self.doc.field(&field.name);
            self.doc.null();
        }
        Ok(())
    }

    #[inline(never)]
    fn other_field(&mut self, field: &Field, raw: Raw) -> Result<()> {
        self.doc.field(&field.name);
        self.value(&field.of, raw, 0)
    }

    #[inline]
    fn fields(&mut self, message: &Message, body: &[u8], mut all: &[Found], depth: usize) -> Result<()> {
        let map = self.doc.begin_map();
        for (field, place) in message.fields.iter().zip(0..) {
            let (own, rest) = all.split_at(all.iter().take_while(|found| found.field == place).count());
            all = rest;
            if !own.is_empty() || field.shape != Shape::Optional {
                self.doc.field(&field.name);
                self.field(field, body, own, depth).map_err(|fault| fault.in_field(&field.name))?;
            } else if self.options.unset_is_null {
                self.doc.field(&field.name);
                self.doc.null();
            }
        }
        self.doc.end(map);
        Ok(())
    }

    /// Writes a field's value, from all of its occurrences.
    #[inline(always)]
    fn field(&mut self, field: &Field, body: &[u8], own: &[Found], depth: usize) -> Result<()> {
        match (field.shape, &field.of, own) {
            (Shape::List { .. }, ..) => self.list(field, body, own, depth + 1),
            (Shape::Map, Type::Message(entry), _) => self.map(*entry, body, own, depth + 1),
            (_, Type::Message(id), [_, _, ..]) => self.merged(*id, field.wire, body, own, depth + 1),
            (_, of, [.., last]) => self.value(of, last.raw(body, field.wire)?, depth),
            (_, of, []) => self.value(of, Raw::default(), depth),
        }
    }

    /// A message that occurs more than once is all of its occurrences together.
    #[cold]
    fn merged(&mut self, id: MessageId, wire: Wire, body: &[u8], own: &[Found], depth: usize) -> Result<()> {
        let mut whole = Vec::new();
        for found in own {
            whole.extend_from_slice(found.raw(body, wire)?.bytes);
        }
        // Each level's copy lives while those below it are read, so all of them count against the limit.
        self.options.max_bytes = self.options.max_bytes.saturating_sub(whole.len() / 4);
        self.message(id, &whole, depth)
    }

    fn list(&mut self, field: &Field, body: &[u8], own: &[Found], depth: usize) -> Result<()> {
        check_limits(self.doc, depth, self.options)?;
        let list = self.doc.begin_list();
        for found in own {
            if found.is_packed {
                let mut packed = Cursor(found.raw(body, Wire::Length)?.bytes);
                while !packed.0.is_empty() {
                    self.item(&field.of, read_raw(&mut packed, field.wire)?, depth)?;
                }
            } else {
                self.item(&field.of, found.raw(body, field.wire)?, depth)?;
            }
        }
        self.doc.end(list);
        Ok(())
    }

    fn item(&mut self, of: &Type, raw: Raw, depth: usize) -> Result<()> {
        self.value(of, raw, depth)?;
        check_limits(self.doc, depth, self.options)
    }

    fn map(&mut self, entry: MessageId, body: &[u8], own: &[Found], depth: usize) -> Result<()> {
        let entry = &self.messages[entry];
        let [_, value] = &entry.fields[..] else {
            return Err("a map's entry is not a key and a value".into());
        };
        // Of the entries with one key, the last counts.
        let (mut name, mut last) = (Doc::default(), HashMap::new());
        if own.len() > 1 {
            for found in own {
                self.entry_name(entry, found.raw(body, Wire::Length)?.bytes, &mut name, depth)?;
                last.insert(Key::from_slice(name.text()), found.at);
            }
        }
        let map = self.doc.begin_map();
        for found in own {
            let pair = found.raw(body, Wire::Length)?.bytes;
            let values = self.entry_name(entry, pair, &mut name, depth)?;
            if last.get(name.text()).is_some_and(|at| *at != found.at) {
                continue;
            }
            self.doc.key(&name.root().string().unwrap_or(name.text().into()));
            self.field(value, pair, &values, depth)?;
            check_limits(self.doc, depth, self.options)?;
        }
        self.doc.end(map);
        check_limits(self.doc, depth, self.options)
    }

    /// Reads the key of a map's entry into `name`, and gives the occurrences of its value.
    fn entry_name(&self, entry: &Message, pair: &[u8], name: &mut Doc, depth: usize) -> Result<AllFound> {
        let mut all = AllFound::new();
        find_fields(entry, pair, &mut all)?;
        let (keys, values) = all.split_at(all.partition_point(|found| found.field == 0));
        name.clear();
        Reader { doc: name, ..*self }.field(&entry.fields[0], pair, keys, depth)?;
        Ok(values.into())
    }

    #[inline(always)]
    fn value(&mut self, of: &Type, Raw { number, bytes }: Raw, depth: usize) -> Result<()> {
        match of {
            Type::Double => self.doc.float_or_null(f64::from_bits(number)),
            Type::Float => self.doc.float_or_null(f32::from_bits(number as u32)),
            Type::Int32 => self.doc.integer(number as i32),
            Type::Int64 => self.doc.integer(number as i64),
            Type::Uint32 => self.doc.integer(number as u32),
            Type::Uint64 => self.doc.integer(number),
            Type::Sint32 | Type::Sint64 => self.doc.integer(unzigzag(number)),
            Type::Bool => self.doc.boolean(number != 0),
            Type::String => self.doc.string(utf8(bytes)?),
            Type::Bytes => put_base64(bytes, self.doc),
            Type::Enum(names) => match names.iter().find(|(known, _)| *known == number as i32) {
                Some((_, name)) => self.doc.string(name.as_bytes()),
                None => self.doc.integer(number as i32),
            },
            Type::Null => self.doc.null(),
            Type::Message(id) => self.message(*id, bytes, depth + 1)?,
        }
        Ok(())
    }
}
