//! Has `protox` compile a file and all that it imports.

use std::cell::Cell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

/// Gives the text of the file of that name, if there is one.
pub type Imports = Box<dyn Fn(&str) -> Result<Option<String>, String>>;

const MAX_FILES: usize = 500;

/// Confluent's registry has these built in, so a schema imports them without a reference.
const BUILT_IN: [(&str, &str); 7] = [
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type;
         message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
];

pub fn compile(name: &str, imports: Imports) -> Result<FileDescriptor, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Given { imports, opened: Cell::new(0) });
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).open_file(name).map_err(describe)?;
    // The compiler's own pool has not taken in options such as `packed`.
    let pool =
        DescriptorPool::decode(&*compiler.encode_file_descriptor_set()).map_err(|why| why.to_string())?;
    pool.get_file_by_name(name).ok_or_else(|| format!("{name} was not found"))
}

fn describe(error: protox::Error) -> String {
    // Only this form of the error has the file and the line.
    let text = format!("{error:?}");
    if text.contains("found 'edition'") {
        return format!("{text}; editions are not supported, so write the schema as proto2 or proto3");
    }
    text
}

/// Some clients register a compiled file in base64, which no `.proto` text can be mistaken for.
pub fn compiled_file(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(&*STANDARD.decode(text).ok()?).ok()
}

struct Given {
    imports: Imports,
    opened: Cell<usize>,
}

impl FileResolver for Given {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if self.opened.replace(self.opened.get() + 1) >= MAX_FILES {
            return Err(protox::Error::new(format!("it imports more than {MAX_FILES} files")));
        }
        let Some(text) = (self.imports)(name).map_err(protox::Error::new)? else {
            let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
            let (_, text) = built_in.ok_or_else(|| protox::Error::file_not_found(name))?;
            return File::from_source(name, &format!("syntax = 'proto3'; {text}"));
        };
        match compiled_file(&text) {
            Some(file) => Ok(FileDescriptorProto { name: Some(name.into()), ..file }.into()),
            None => File::from_source(name, &text),
        }
    }
}
