//! Keeps passwords out of text that is shown.

use std::ops::Range;

pub const MASK: &str = "***";

/// The password that every RabbitMQ starts with, and so no secret.
pub const DEFAULT_PASSWORD: &str = "guest";

/// Where the password is in the first URL of `text`. It runs to the last `@`, because people leave
/// `/`, `#` and `@` unescaped in it.
pub fn url_password(text: &str) -> Option<Range<usize>> {
    let user = text.find("://")? + 3;
    let end = user + text[user..].rfind('@')?;
    Some(user + text[user..end].find(':')? + 1..end)
}

/// The value of `password=` in a URL's query or a connection string.
pub fn parameter_password(string: &str) -> Option<Range<usize>> {
    let start = string.find("password=")? + "password=".len();
    let rest = &string[start..];
    let length = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.find('\'').map(|end| end + 2),
        None => rest.find(['&', ' ', '\n']),
    };
    Some(start..start + length.unwrap_or(rest.len()))
}

/// Masks the password of each URL.
pub fn urls(text: &str) -> String {
    let masked = |word: &str| {
        let hide =
            |word: &str, at: Range<usize>| [&word[..at.start], MASK, &word[at.end..]].concat();
        // The parameter goes first, since an @ in it would pass for the end of a login.
        let parameter = parameter_password(word).filter(|_| word.contains("://"));
        let word = parameter.map_or_else(|| word.to_owned(), |at| hide(word, at));
        // The word "password" is a message's own example of a URL.
        let login = url_password(&word).filter(|at| &word[at.clone()] != "password");
        login.map_or_else(|| word.clone(), |at| hide(&word, at))
    };
    text.split_inclusive([' ', '\n']).map(masked).collect()
}

/// Masks each of the values. A very short one is masked only in quotes, since it is also part of
/// ordinary words.
pub fn values(text: &str, hidden: &[&str]) -> String {
    let mut hidden = hidden.to_vec();
    hidden.retain(|value| !value.is_empty() && *value != DEFAULT_PASSWORD);
    hidden.sort_by_key(|value| std::cmp::Reverse(value.len()));
    hidden.iter().fold(text.to_owned(), |text, value| {
        let text = text.replace(&format!("{value:?}"), MASK).replace(&format!("`{value}`"), MASK);
        if value.len() < 4 { text } else { text.replace(value, MASK) }
    })
}

/// A key as far as it looks like one. `password:hunter2`, with no space, is all key to YAML.
pub fn key(written: &str) -> String {
    match written.find([':', '=', ' ']) {
        Some(end) if end + 1 < written.len() => format!("{}…", &written[..=end]),
        _ => written.chars().take(64).collect(),
    }
}
