//! Reads typed values out of a TOML table, so that every complaint knows its place in the file.

use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::quantity;
use super::suggest::{advice, same_word};

/// A smaller size is of no use, and is most likely a number whose unit was left out.
const FEWEST_BYTES: u64 = 64 << 10;

/// What is wrong, and at which byte of the text.
#[derive(Debug)]
pub(super) struct Problem {
    pub(super) offset: usize,
    pub(super) message: String,
}

pub(super) type Parsed<T> = Result<T, Problem>;

/// A kind of table, and all the keys that it may hold.
pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) keys: &'static [&'static str],
}

/// A table whose keys have been checked.
pub(super) struct Table<'a> {
    pub(super) offset: usize,
    fields: Vec<Field<'a>>,
}

/// A value and the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    pub(super) fn new(table: &'a DeTable<'a>, offset: usize, section: &Section) -> Parsed<Self> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut fields: Vec<Field<'a>> = Vec::new();
        for (key, value) in entries {
            let (typed, offset) = (key.get_ref(), key.span().start);
            let message = match section.keys.iter().find(|known| same_word(typed, known)) {
                Some(key) if fields.iter().all(|field| field.key != *key) => {
                    fields.push(Field { key, value });
                    continue;
                }
                Some(key) => format!("\"{key}\" is given twice in {}", section.title),
                None => format!(
                    "unknown key {typed:?} in {}; {}",
                    section.title,
                    super::schema::advice_on_key(typed, section)
                ),
            };
            return Err(Problem { offset, message });
        }
        Ok(Self { offset, fields })
    }

    pub(super) fn get(&self, key: &str) -> Option<Field<'a>> {
        self.fields.iter().copied().find(|field| field.key == key)
    }

    /// The value under `key`, if there is one, as `read` understands it.
    pub(super) fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub(super) fn applied_to<T>(&'a self, target: T) -> Applied<'a, T> {
        Applied {
            table: self,
            target,
        }
    }
}

/// A builder that is taking its settings from a table.
pub(super) struct Applied<'a, T> {
    table: &'a Table<'a>,
    pub(super) target: T,
}

impl<'a, T> Applied<'a, T> {
    /// If the table has `key`, reads its value and passes that to one of the builder's methods.
    pub(super) fn set<V>(
        mut self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Parsed<V>,
        with: impl FnOnce(T, V) -> T,
    ) -> Parsed<Self> {
        if let Some(value) = self.table.read(key, read)? {
            self.target = with(self.target, value);
        }
        Ok(self)
    }
}

impl<'a> Field<'a> {
    pub(super) fn problem(self, reason: impl AsRef<str>) -> Problem {
        let shown = match self.scalar() {
            Some(text) if self.value.get_ref().is_str() => format!(" = {text:?}"),
            Some(text) => format!(" = {text}"),
            None => String::new(),
        };
        Problem {
            offset: self.value.span().start,
            message: format!("{}{shown}: {}", self.key, reason.as_ref()),
        }
    }

    /// The items of an array, or the value itself as the only one.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(array) => array.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    pub(super) fn table(self, section: &Section) -> Parsed<Table<'a>> {
        let Some(table) = self.value.get_ref().as_table() else {
            let (title, key) = (section.title, section.keys[0]);
            return Err(self.problem(format!(
                "this is a section: write {title}, and below it keys such as \"{key}\""
            )));
        };
        Table::new(table, self.value.span().start, section)
    }

    /// Any single value as text, so that it makes no difference whether it was quoted.
    pub(super) fn text(self) -> Parsed<String> {
        match self.scalar() {
            Some(text) if text.trim().is_empty() => Err(self.problem("it cannot be empty")),
            Some(text) => Ok(text),
            None => Err(self.problem(format!(
                "expected a single value, found {}",
                self.value.get_ref().type_str()
            ))),
        }
    }

    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Parsed<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| same_word(&text, name));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.problem(advice(&text, &names))
        })
    }

    pub(super) fn flag(self) -> Parsed<bool> {
        match self.text()?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.problem("expected true or false")),
        }
    }

    pub(super) fn count(self) -> Parsed<u64> {
        let whole = |text: &str| text.trim().replace('_', "").parse();
        self.positive(|text| whole(text).map_err(|_| "expected a whole number above zero".into()))
    }

    /// A size in memory, which may be a percentage of what the process may use.
    pub(super) fn memory_size(self) -> Parsed<usize> {
        let bytes = self.bytes(|text| quantity::size(text, Some(&super::available_memory)))?;
        Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
    }

    pub(super) fn size(self) -> Parsed<u64> {
        self.bytes(|text| quantity::size(text, None))
    }

    pub(super) fn rate(self) -> Parsed<u64> {
        self.bytes(quantity::rate)
    }

    pub(super) fn duration(self) -> Parsed<Duration> {
        self.positive(quantity::duration)
    }

    fn bytes(self, parse: impl FnOnce(&str) -> Result<u64, String>) -> Parsed<u64> {
        match self.positive(parse)? {
            few @ ..FEWEST_BYTES => {
                Err(self.problem(format!("that is only {few} bytes: add a unit, such as MiB")))
            }
            bytes => Ok(bytes),
        }
    }

    fn positive<T: Default + PartialEq>(
        self,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Parsed<T> {
        match parse(&self.text()?) {
            Ok(zero) if zero == T::default() => {
                Err(self.problem("it cannot be zero; leave the key out for its default"))
            }
            parsed => parsed.map_err(|reason| self.problem(reason)),
        }
    }

    fn scalar(self) -> Option<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| Some(number.to_string()), |n| Some(n.to_string())),
            DeValue::Float(number) => Some(number.as_str().parse::<f64>().ok()?.to_string()),
            DeValue::Boolean(flag) => Some(flag.to_string()),
            DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
        }
    }
}
