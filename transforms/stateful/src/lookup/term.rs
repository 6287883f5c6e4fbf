//! A key's value as a lookup compares it: as text, so that `7` meets `"7"`.

use faucet_core::json::{Decimal, Json, Kind};
use faucet_core::path::Found;
use faucet_core::record::View;
use faucet_core::{ErrorKind, RowError};

use crate::{Key, key};

/// Beyond this, a number such as `1e999999` is compared as it is written.
const MOST_DIGITS: i64 = 1000;

pub struct Term {
    /// As it was written.
    pub text: String,
    pub is_number: bool,
}

impl Term {
    /// `None` if a part of the key is missing or null.
    pub fn of(key: &Key, view: &View<'_>) -> Result<Option<Self>, RowError> {
        let template = key.template();
        for path in template.paths() {
            match key::find(path, view)? {
                None => return Ok(None),
                Some(Found::Payload(value)) if template.as_lone_path().is_some() => {
                    if let Some(text) = value.scalar_text() {
                        let is_number = value.kind() == Kind::Number;
                        return Ok(Some(Self { text: text.into(), is_number }));
                    }
                }
                Some(_) => {}
            }
        }
        let text = template.render(view, ErrorKind::Transform)?.into();
        Ok(Some(Self { text, is_number: false }))
    }

    /// If it is a number or reads as one, the spelling that equal numbers share: `7` for `7.0`.
    pub fn plain_number(&self) -> Option<String> {
        let json = Json::parse(self.text.as_bytes()).ok()?;
        let is_number = json.kind() == Kind::Number && json.bytes().len() == self.text.len();
        let number = is_number.then(|| Decimal::new(json.bytes()))?;
        let mut plain = Vec::new();
        (number.whole_digits().abs() <= MOST_DIGITS).then(|| number.write_plain(&mut plain))?;
        String::from_utf8(plain).ok()
    }
}
