//! The events of a YAML text, each with its position, from the parser that `serde_yaml` is built on.
//!
//! `serde_yaml` itself gives either a scalar's type or its spelling, and a position only with an error.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use libyaml_rs as sys;

#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub byte: usize,
    pub anchor: Option<String>,
    pub tag: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// `plain` means neither quoted nor a block.
    Scalar {
        text: String,
        plain: bool,
    },
    Alias(String),
    ListStart,
    MapStart,
    /// Of a list or a map.
    End,
    EndOfText,
}

pub struct SyntaxError {
    pub message: String,
    pub byte: usize,
}

pub struct Parser<'a> {
    /// On the heap and behind a raw pointer, since it points to itself.
    raw: *mut sys::yaml_parser_t,
    text: PhantomData<&'a str>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        let raw = Box::into_raw(Box::<sys::yaml_parser_t>::new_uninit()).cast();
        // SAFETY: `raw` has room for a parser, which the first call fills in; it aborts rather than fail.
        // The parser keeps a pointer to `text`, which `'a` keeps alive.
        unsafe {
            let _ = sys::yaml_parser_initialize(raw);
            sys::yaml_parser_set_encoding(raw, sys::YAML_UTF8_ENCODING);
            sys::yaml_parser_set_input_string(raw, text.as_ptr(), text.len() as u64);
        }
        Self { raw, text: PhantomData }
    }

    /// The starts and ends of documents are left out.
    pub fn next_event(&mut self) -> Result<Event, SyntaxError> {
        loop {
            let mut raw_event = MaybeUninit::uninit();
            // SAFETY: the parser is initialized. A call that succeeds fills in the event, which is
            // copied before it is freed.
            let event = unsafe {
                if sys::yaml_parser_parse(self.raw, raw_event.as_mut_ptr()).fail {
                    return Err(self.error());
                }
                let event = copy_event(raw_event.assume_init_ref());
                sys::yaml_event_delete(raw_event.as_mut_ptr());
                event
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    fn error(&self) -> SyntaxError {
        // SAFETY: the parser is initialized, and its `problem` is null or a static C string.
        let (parser, message) = unsafe {
            let parser = &*self.raw;
            (parser, copy_text(parser.problem.cast()))
        };
        let byte = if parser.error == sys::YAML_READER_ERROR {
            parser.problem_offset
        } else {
            parser.problem_mark.index
        };
        SyntaxError { message: message.unwrap_or_default(), byte: byte as usize }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` made `raw` from a box and initialized it, and nothing uses it after this.
        unsafe {
            sys::yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw));
        }
    }
}

/// # Safety
/// The parser must have filled in `event`, and it must not have been freed.
unsafe fn copy_event(event: &sys::yaml_event_t) -> Option<Event> {
    let (data, none) = (&event.data, std::ptr::null_mut());
    // SAFETY: `type_` says which field of the union is set. Anchors and tags are null or C strings,
    // and a scalar's value has `length` bytes.
    unsafe {
        let (kind, anchor, tag) = match event.type_ {
            sys::YAML_SCALAR_EVENT => {
                let bytes = std::slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                let text = String::from_utf8_lossy(bytes).into_owned();
                let plain = data.scalar.style == sys::YAML_PLAIN_SCALAR_STYLE;
                (Kind::Scalar { text, plain }, data.scalar.anchor, data.scalar.tag)
            }
            sys::YAML_ALIAS_EVENT => (Kind::Alias(copy_text(data.alias.anchor)?), none, none),
            sys::YAML_SEQUENCE_START_EVENT => {
                (Kind::ListStart, data.sequence_start.anchor, data.sequence_start.tag)
            }
            sys::YAML_MAPPING_START_EVENT => {
                (Kind::MapStart, data.mapping_start.anchor, data.mapping_start.tag)
            }
            sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => (Kind::End, none, none),
            sys::YAML_STREAM_END_EVENT | sys::YAML_NO_EVENT => (Kind::EndOfText, none, none),
            _ => return None,
        };
        Some(Event {
            kind,
            byte: event.start_mark.index as usize,
            anchor: copy_text(anchor),
            tag: copy_text(tag),
        })
    }
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn copy_text(text: *const u8) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller promises a C string.
    Some(unsafe { CStr::from_ptr(text.cast()) }.to_string_lossy().into_owned())
}
