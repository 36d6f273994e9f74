//! Builds a config from a file, then the environment, then flags.

use std::{num::NonZeroU32, path::Path};

use serde_json::Value as Example;
use toml::{Table, Value};

use super::{Rate, text_file};
use crate::{Config, StartError};

const PREFIX: &str = "ARMCACHE_";

/// One setting from outside the file.
#[derive(Debug)]
pub struct Override {
    /// The variable or flag, for errors.
    place: String,
    /// Such as `ttl.compute`.
    key: String,
    text: String,
}

impl Override {
    /// `key` is dotted, such as `cache.max_size`. `ttl` alone sets the compute and network classes.
    pub fn new(place: impl Into<String>, key: impl Into<String>, text: impl Into<String>) -> Self {
        Self { place: place.into(), key: key.into(), text: text.into() }
    }

    /// The settings among `variables`: `ARMCACHE_LISTEN`, `ARMCACHE_CACHE__MAX_SIZE` and so on.
    ///
    /// A near miss of a setting is an error. Other names are skipped, since they may be meant for something else.
    pub fn from_variables(variables: impl IntoIterator<Item = (String, String)>) -> Result<Vec<Self>, StartError> {
        let example = example();
        let mut overrides = Vec::new();
        for (name, text) in variables {
            let Some(rest) = name.strip_prefix(PREFIX).map(str::to_ascii_lowercase) else { continue };
            // Kubernetes sets these for each Service, such as `armcache` or `armcache-redis`.
            if text.is_empty() || rest.split('_').any(|word| matches!(word, "port" | "service")) {
                continue;
            }
            let key = rest.replace("__", ".");
            if key.contains('.') || example.get(&key).is_some() {
                overrides.push(Self::new(name, key, text));
            } else if let Some(meant) = spelling(&key, &example) {
                return Err(StartError::new(name, format!("is not a setting; did you mean {PREFIX}{meant}?")));
            }
        }
        // `ttl` before `ttl.compute`, so that the narrower one wins.
        overrides.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(overrides)
    }

    fn apply(&self, settings: &mut Table, example: &Example) -> Result<(), String> {
        let keys = if self.key == "ttl" { vec!["ttl.compute", "ttl.network"] } else { vec![self.key.as_str()] };
        for key in keys {
            let mut table = &mut *settings;
            let (sections, name) = key.rsplit_once('.').unwrap_or(("", key));
            for section in sections.split_terminator('.') {
                let section = table.entry(section).or_insert_with(|| Table::new().into());
                table = section.as_table_mut().ok_or("is not a setting")?;
            }
            table.insert(name.into(), self.typed_like(key.split('.').fold(example, |example, name| &example[name]))?);
        }
        Ok(())
    }

    fn typed_like(&self, default: &Example) -> Result<Value, String> {
        let text = self.text.trim();
        let as_toml = || text.parse::<Value>().map_err(|error| error.message().to_owned());
        match default {
            Example::Bool(_) => match text.to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" | "on" => Ok(true.into()),
                "false" | "0" | "no" | "off" => Ok(false.into()),
                _ => Err("expected true or false".into()),
            },
            Example::Array(_) if !text.starts_with('[') => {
                Ok(text.split_terminator(',').map(str::trim).collect::<Vec<_>>().into())
            }
            Example::Number(_) => as_toml().map_err(|_| "expected a number".into()),
            Example::Array(_) | Example::Object(_) => as_toml(),
            Example::String(_) | Example::Null => Ok(text.into()),
        }
    }
}

impl Config {
    /// Reads `file`, applies `overrides` in order, and checks the result.
    pub fn load(file: Option<&Path>, overrides: &[Override]) -> Result<Self, StartError> {
        let mut settings = file.map(read_settings).transpose()?.unwrap_or_default();
        let example = example();
        // A later override may complete an earlier one, so a fault counts only if it is there at the end.
        let mut faults = Vec::new();
        for setting in overrides {
            setting.apply(&mut settings, &example).map_err(|cause| StartError::new(&setting.place, cause))?;
            faults.extend(settings.clone().try_into::<Self>().err().map(|fault| (fault, setting.place.as_str())));
        }
        let config: Self = settings.try_into().map_err(|error| {
            let first = faults.iter().find(|(fault, _)| *fault == error);
            StartError::new(first.map_or("config", |(_, place)| place), error.message())
        })?;
        config.validate()?;
        Ok(config)
    }
}

/// Every key with a value of its type, which tells how to read a variable's text. Null stands for text.
fn example() -> Example {
    let mut config = Config::default();
    let (quota, rate) = (&mut config.quota, Some(Rate::new(1, 1)));
    (quota.replicas, quota.principal, quota.subscription) = (Some(NonZeroU32::MIN), rate, rate);
    serde_json::to_value(config).unwrap_or_default()
}

/// The variable's name for the key that `words` begin with, such as `LOG__LEVEL` for `log_level`.
fn spelling(words: &str, example: &Example) -> Option<String> {
    let begins = |key: &str| words.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
    let (key, inner) = example.as_object()?.iter().filter(|(key, _)| begins(key)).max_by_key(|(key, _)| key.len())?;
    let name = key.to_ascii_uppercase();
    Some(match words.get(key.len() + 1..).filter(|_| inner.is_object()) {
        Some(rest) => format!("{name}__{}", spelling(rest, inner).as_deref().unwrap_or("<KEY>")),
        None => name,
    })
}

fn read_settings(file: &Path) -> Result<Table, StartError> {
    let text = text_file::read(file)?;
    // Never the line itself, as toml would print it: it may hold a password.
    let locate = |error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let key = before.rsplit('\n').next().and_then(|line| line.split_once('='));
        let key = key.map(|(key, _)| format!(", at `{}`", key.trim().escape_debug())).unwrap_or_default();
        StartError::new(
            format!("{}, line {}{key}", file.display(), before.matches('\n').count() + 1),
            error.message().trim(),
        )
    };
    toml::from_str::<Config>(&text).map_err(locate)?;
    let mut settings: Table = toml::from_str(&text).map_err(locate)?;
    for key in ["upstream_ca", "tls_cert", "tls_key", "state_dir"] {
        if let Some(Value::String(path)) = settings.get_mut(key) {
            let from_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            *path = from_home.unwrap_or_else(|| file.with_file_name("").join(&path)).to_string_lossy().into_owned();
        }
    }
    Ok(settings)
}
