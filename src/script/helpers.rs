//! What `sandbox.lua` is given to build on: the script, and the helpers that are written in Rust.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use mlua::{BorrowedBytes, Error, Lua, Table};
use parking_lot::Mutex;

use super::vm_config::VmConfig;
use crate::model::digest::Digest;
use crate::model::{time, units};

static REQUIRED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Every file that a script has loaded with `require`.
pub fn required_files() -> Vec<PathBuf> {
    REQUIRED.lock().iter().cloned().collect()
}

pub fn host(lua: &Lua, config: &VmConfig) -> mlua::Result<Table> {
    let (host, script) = (lua.create_table()?, &config.script);
    host.set("code", &*script.code)?;
    host.set("label", &*script.label)?;
    host.set("needs", script.needs)?;
    host.set("params", lua.create_string(script.params.text())?)?;
    host.set("tables", config.tables.keys().map(|name| name.as_str()).collect::<Vec<_>>())?;
    host.set("list_mark", lua.create_table()?)?;
    host.set("number_mark", lua.create_table()?)?;

    let folder = script.folder.clone();
    host.set(
        "module",
        lua.create_function(move |_, name: String| module(&folder, &name).map_err(Error::runtime))?,
    )?;
    let (stage, secrets) = (config.stage.as_str(), script.secrets.clone());
    let log = move |_: &Lua, (level, text): (String, BorrowedBytes)| {
        let text = secrets.hide(&String::from_utf8_lossy(&text));
        match level.as_str() {
            // A script that is only being checked has no stage yet, and keeps quiet.
            _ if stage.is_empty() => {}
            "debug" => tracing::debug!(stage, "{text}"),
            "warn" => tracing::warn!(stage, "{text}"),
            "error" => tracing::error!(stage, "{text}"),
            _ => tracing::info!(stage, "{text}"),
        }
        Ok(())
    };
    host.set("log", lua.create_function(log)?)?;

    for (name, digest) in Digest::ALL {
        let hex = move |_: &Lua, bytes: BorrowedBytes| digest.hex(&bytes).map_err(Error::runtime);
        host.set(name, lua.create_function(hex)?)?;
    }
    host.set("crc32", lua.create_function(|_, bytes: BorrowedBytes| Ok(crc32fast::hash(&bytes)))?)?;
    host.set("base64_encode", lua.create_function(|_, bytes: BorrowedBytes| Ok(STANDARD.encode(&*bytes)))?)?;
    let decode = |lua: &Lua, text: String| {
        let text = text.trim_end_matches('=');
        let bytes = STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text));
        lua.create_string(bytes.map_err(|error| Error::runtime(format!("not base64: {error}")))?)
    };
    host.set("base64_decode", lua.create_function(decode)?)?;

    let zone = |name: Option<String>| name.as_deref().map(time::zone).transpose().map_err(Error::runtime);
    let parse = move |_: &Lua, (text, name, pattern): (String, Option<String>, Option<String>)| {
        let zone = zone(name)?;
        match pattern {
            Some(pattern) => time::parse_as(&text, &pattern, zone.as_ref()).map_err(Error::runtime),
            None => time::parse(&text, zone.as_ref()).map_err(Error::runtime),
        }
    };
    host.set("time_parse", lua.create_function(parse)?)?;
    let format = move |_: &Lua, (ms, pattern, name): (i64, Option<String>, Option<String>)| {
        time::format(ms, pattern.as_deref(), zone(name)?).map_err(Error::runtime)
    };
    host.set("time_format", lua.create_function(format)?)?;
    let duration =
        |_: &Lua, text: String| units::parse_duration(&text).map(time::millis).map_err(Error::runtime);
    host.set("duration", lua.create_function(duration)?)?;
    Ok(host)
}

/// The code and the name of the file that `require(name)` means.
fn module(folder: &Path, name: &str) -> Result<(String, String), String> {
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if !name.split(['.', '/']).all(is_plain) {
        return Err(format!(
            "cannot require `{name}`: only Lua files under the script's folder can be loaded"
        ));
    }
    let stem = name.replace('.', "/");
    let found = [format!("{stem}.lua"), format!("{stem}/init.lua")]
        .into_iter()
        .find(|file| folder.join(file).is_file());
    let file =
        found.ok_or_else(|| format!("cannot require `{name}`: the script's folder has no {stem}.lua"))?;
    REQUIRED.lock().insert(folder.join(&file));
    Ok((crate::config::read_text(&folder.join(&file), 16 << 20)?, file))
}
