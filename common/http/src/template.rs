//! A URL with values in it, none of which can leave its place.

use std::borrow::Cow;
use std::fmt::Write;

use faucet_core::{ErrorKind, RowError, Template};
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::encode;

/// What people write in a URL, and a request line cannot hold.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The path and query. It has no `Debug`, since a webhook's path is often its password.
pub struct UrlTemplate {
    /// Each value, after the text before it.
    values: Vec<(String, Template)>,
    end: String,
    fixed: Option<Uri>,
}

impl UrlTemplate {
    /// Gives the URL up to its path, and the rest. An error never quotes the URL.
    pub(crate) fn parse(url: &str) -> Result<(&str, Self), String> {
        let host = url.find("://").map_or(0, |scheme| scheme + 3);
        let path = url[host..].find(['/', '?', '#']).map_or(url.len(), |end| host + end);
        let (origin, mut rest) = url.split_at(path);
        if origin.contains("{{") {
            return Err(
                "a value may stand only in the path or the query, after the host and a /".into()
            );
        }
        // `http://user:12/34@host` would pass for the host `user`.
        if !origin.contains('@') && origin[host..].contains(':') && has_bare_at(rest) {
            return Err("the URL has a stray @; in a password write / as %2F, # as %23 and ? as %3F, and after the host write @ as %40".into());
        }
        let mut text = if rest.starts_with('/') { String::new() } else { "/".to_owned() };
        let mut values = Vec::new();
        while let Some(open) = rest.find("{{") {
            let close = rest[open..].find("}}").map_or(rest.len(), |close| open + close + 2);
            text.extend(utf8_percent_encode(&rest[..open], UNFIT));
            values.push((std::mem::take(&mut text), rest[open..close].parse()?));
            rest = &rest[close..];
        }
        text.extend(utf8_percent_encode(rest, UNFIT));
        let mut template = Self { values, end: text, fixed: None };
        if template.texts().any(|text| text.contains('#')) {
            return Err("a server never sees what follows a #; write it as %23".into());
        }
        let example = template.render(|_| Ok("x".into()));
        let example = example.map_err(|_| "the path is not valid, or has a . or .. in it")?;
        template.fixed = template.values.is_empty().then_some(example);
        Ok((origin, template))
    }

    pub fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    /// All that is not a value.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|(text, _)| text.as_str()).chain([self.end.as_str()])
    }

    /// `fill` gives the text for one `{{ path }}`.
    pub fn render<'a>(
        &'a self,
        fill: impl Fn(&'a Template) -> Result<Cow<'a, str>, RowError>,
    ) -> Result<Uri, RowError> {
        if let Some(fixed) = &self.fixed {
            return Ok(fixed.clone());
        }
        let unfit = |problem: &str| RowError::new(ErrorKind::Route, problem).at("url");
        let (mut target, mut in_query) = (String::new(), false);
        for (text, template) in &self.values {
            in_query |= text.contains('?');
            let value = fill(template).map_err(|error| error.at("url"))?;
            if !in_query && value.trim_matches('/').is_empty() {
                return Err(unfit(&format!("{template} is empty, which would name another path")));
            }
            write!(target, "{text}{}", encode(&value)).expect("a string takes any text");
        }
        target += &self.end;
        // Many servers decode a path before they resolve it, so encoding the dots would not help.
        let path = percent_decode_str(target.split('?').next().unwrap_or_default());
        let path = Cow::<[u8]>::from(path);
        if path.split(|byte| b"/\\".contains(byte)).any(|part| matches!(part, b"." | b"..")) {
            return Err(unfit(
                "a value makes a . or .. in the path, which would name another path",
            ));
        }
        target.try_into().map_err(|_| unfit("it is too long"))
    }
}

fn has_bare_at(text: &str) -> bool {
    text.split("{{").next().unwrap_or_default().contains('@')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(url: &str, value: &'static str) -> Option<String> {
        let (_, template) = UrlTemplate::parse(url).unwrap();
        template.render(|_| Ok(value.into())).ok().map(|target| target.to_string())
    }

    #[test]
    fn value_stays_in_its_place() {
        let url = "https://api/users/{{ id }}/é?q={{ id }}";
        let encoded = "a%2Fb%3Fc%3D%23%40%20%0D%0A%252e";
        let expected = format!("/users/{encoded}/%C3%A9?q={encoded}");
        assert_eq!(render(url, "a/b?c=#@ \r\n%2e").unwrap(), expected);
        for value in ["", "/", ".", "..", "../admin", "a\\..\\b"] {
            assert_eq!(render(url, value), None, "{value}");
        }
        assert_eq!(render("http://api/.{{ id }}", "."), None);
        assert_eq!(render("http://api?q={{ id }}", "..").unwrap(), "/?q=..");
        assert_eq!(render("http://api:81/{{ @routing_key }}", "a.b").unwrap(), "/a.b");
    }

    #[test]
    fn value_cannot_stand_in_the_host() {
        for url in ["{{ a }}", "http://{{ a }}/", "http://api{{ a }}", "http://api:{{ a }}/x"] {
            assert!(UrlTemplate::parse(url).is_err_and(|why| why.contains("only in the path")));
        }
    }
}
