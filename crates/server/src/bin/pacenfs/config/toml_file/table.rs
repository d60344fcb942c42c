//! Takes a TOML table apart key by key, so that each mistake has its line and none hides another.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::report::{Line, Report, nearest};
use crate::config::text;

/// The file that values come from.
#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub text: &'a str,
    /// Where relative paths start.
    pub folder: &'a Path,
    /// Its number in the report.
    pub file: usize,
}

impl Document<'_> {
    pub fn line_at(&self, offset: usize) -> Line {
        let before = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Line { file: self.file, number: 1 + before }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    document: Document<'a>,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn line(&self) -> Line {
        self.document.line_at(self.value.span().start)
    }

    /// A string, number or boolean, as it would be typed on a command line.
    pub fn text(&self) -> Result<String, String> {
        match self.value.get_ref() {
            DeValue::String(string) => text::check_decoded(string).map(|()| string.to_string()),
            DeValue::Integer(integer) => i128::from_str_radix(integer.as_str(), integer.radix())
                .map(|number| number.to_string())
                .map_err(|error| error.to_string()),
            DeValue::Float(float) => Ok(float.as_str().into()),
            DeValue::Boolean(boolean) => Ok(boolean.to_string()),
            other => Err(format!("expected a single value, not this {}", other.type_str())),
        }
    }

    pub fn boolean(&self) -> Result<bool, String> {
        self.text()?.to_ascii_lowercase().parse().map_err(|_| "expected true or false".into())
    }

    /// A path of this machine, from the file's folder or from `~`.
    pub fn path(&self) -> Result<PathBuf, String> {
        let written = self.value.get_ref().as_str().filter(|path| !path.is_empty());
        let written = written.ok_or("expected a path in quotes")?;
        text::check_decoded(written)?;
        match Path::new(written).strip_prefix("~") {
            Ok(rest) => Ok(std::env::home_dir().ok_or("HOME is not set")?.join(rest)),
            Err(_) => Ok(self.document.folder.join(written)),
        }
    }

    /// The members of an array. Any other value counts as an array of one.
    pub fn members(self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(array) => array.iter().map(|value| Self { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    pub fn table(&self) -> Option<Table<'a>> {
        Some(Table { document: self.document, entries: self.value.get_ref().as_table()? })
    }

    /// What `parse` makes of it, or `None` with the mistake reported.
    pub fn read<T>(
        &self,
        report: &mut Report,
        parse: impl FnOnce(&Self) -> Result<T, String>,
    ) -> Option<T> {
        let explain = |cause| format!("bad value for `{}`: {cause}", self.key);
        report.accept(self.line(), parse(self).map_err(explain))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub document: Document<'a>,
    pub entries: &'a DeTable<'a>,
}

/// The keys of one kind of table, and where in a file that is.
pub(in crate::config) struct Section {
    pub place: &'static str,
    pub keys: fn() -> Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        let (key, value) = self.entries.get_key_value(key)?;
        Some(Value { document: self.document, key: key.get_ref(), value })
    }

    /// Reports each key that is not of the section `own`.
    pub fn check_keys(&self, own: &Section, all: &[Section], report: &mut Report) {
        let keys = (own.keys)();
        for spanned in self.entries.keys().filter(|key| !keys.contains(&&**key.get_ref())) {
            let key: &str = spanned.get_ref();
            let hint = match all.iter().find(|other| (other.keys)().contains(&key)) {
                Some(other) => format!(" here; it belongs {}", other.place),
                None => match nearest(key, keys.iter().copied()) {
                    Some(known) => format!("; did you mean `{known}`?"),
                    None => format!("; the keys {} are {}", own.place, keys.join(", ")),
                },
            };
            let line = self.document.line_at(spanned.span().start);
            report.mistake(line, format!("unknown key `{}`{hint}", key.escape_debug()));
        }
    }
}
