//! Names of tables and columns, and how they are written in SQL.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// `table` or `schema.table`. Put a part that holds a dot in double quotes.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

/// A name as SQL that means exactly that name.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Names as a list in SQL.
pub fn quote_all<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
}

/// The name that `text` starts with in double quotes, and what follows it.
pub(crate) fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.strip_prefix('"')?);
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(more) = after.strip_prefix('"') else { return Some((name, after)) };
        name.push('"');
        rest = more;
    }
}

/// A part counts as quoted only if the quotes are around all of it.
fn first_part(text: &str) -> (String, Option<&str>) {
    match unquote(text) {
        Some((name, "")) => (name, None),
        Some((name, rest)) if rest.starts_with('.') => (name, Some(&rest[1..])),
        _ => match text.split_once('.') {
            Some((name, rest)) => (name.to_owned(), Some(rest)),
            None => (text.to_owned(), None),
        },
    }
}

impl TableName {
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        self.schema.as_deref().into_iter().chain([&*self.table])
    }

    /// The table beside it that holds the versions of its keys. Databases store this name.
    pub(crate) fn of_versions(&self, max_bytes: usize) -> Self {
        let mut table = format!("{}_faucet_versions", self.table);
        if table.len() > max_bytes {
            let digest = Sha256::digest(&self.table);
            let end = digest[..4]
                .iter()
                .fold("_faucet_versions_".to_owned(), |end, byte| format!("{end}{byte:02x}"));
            table = format!(
                "{}{end}",
                &self.table[..self.table.floor_char_boundary(max_bytes - end.len())]
            );
        }
        Self { schema: self.schema.clone(), table }
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, rest) = first_part(text);
        let name = match rest.map(first_part) {
            None => Self { schema: None, table: first },
            Some((table, None)) => Self { schema: Some(first), table },
            Some(_) => {
                return Err(format!(
                    "{text:?} has more parts than schema.table; put a name that holds a dot in double quotes, as in shop.\"orders.eu\""
                ));
            }
        };
        if name.parts().any(|part| part.is_empty() || part.contains('\0')) {
            return Err(format!("{text:?} has a part that is empty or holds a NUL character"));
        }
        Ok(name)
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Its quoted form, which is valid SQL.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().map(quote).collect::<Vec<_>>().join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dot_outside_quotes_parts_schema_from_table() {
        let sql = |text: &str| text.parse::<TableName>().map(|name| name.to_string());
        assert_eq!(sql("dest.My Queue").unwrap(), r#""dest"."My Queue""#);
        assert_eq!(sql(r#""a.b""#).unwrap(), r#""a.b""#);
        assert_eq!(sql(r#"x"; DROP TABLE y; --"#).unwrap(), r#""x""; DROP TABLE y; --""#);
        assert_eq!(sql(r#""big" one"#).unwrap(), r#""""big"" one""#);
        for wrong in ["a.b.c", "", "a.", ".a", "\"\"", "a\0"] {
            assert!(sql(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn any_name_survives_quoting() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut part = || -> String {
            (0..random.usize(1..6)).filter_map(|_| random.choice(['"', '.', ' ', 'é'])).collect()
        };
        for _ in 0..2000 {
            let name = TableName { schema: Some(part()), table: part() };
            assert_eq!(name.to_string().parse(), Ok(name));
        }
    }
}
