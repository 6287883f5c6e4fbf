//! The paths of `redact`, `hash` and `drop`, where a value that is missed is a leak.

use std::collections::HashSet;

use faucet_core::path::Segment;
use faucet_core::record::{Form, View};
use faucet_core::{Check, Path, Record};
use indexmap::IndexMap;

use super::reach::Reach;
use super::tree::Matching;
use super::{Fields, is_metadata};

/// The fields under which `include_metadata` copies a message's headers.
const HEADER_COPIES: [&str; 2] = ["headers", "application_properties"];

#[derive(Debug)]
pub struct Hidden {
    pub plain: Fields,
    /// For a record that `include_metadata` made, in which a value may be in two places.
    with_metadata: Fields,
}

impl Hidden {
    pub fn to_mask(paths: &[Path], check: &mut Check) -> Self {
        Self::new(paths, false, check)
    }

    pub fn to_remove(paths: &[Path], check: &mut Check) -> Self {
        Self::new(paths, true, check)
    }

    fn new(paths: &[Path], removes: bool, check: &mut Check) -> Self {
        let mut everywhere = IndexMap::new();
        for path in
            paths.iter().cloned().chain(paths.iter().flat_map(|path| other_places(path, removes)))
        {
            everywhere.entry(path.as_str().replace("@properties.", "@")).or_insert(path);
        }
        let hiding = |mut fields: Fields| {
            // Two spellings of one header would hash it twice.
            let mut seen = HashSet::new();
            fields.slots.retain(|(at, _)| seen.insert(fields.paths[*at].as_str().to_lowercase()));
            Fields { matching: Matching::Every, reach: Reach::new(&fields.paths), ..fields }
        };
        Self {
            plain: hiding(Fields::to_change(paths.to_vec(), "fields", check)),
            with_metadata: hiding(Fields::new(everywhere.into_values().collect())),
        }
    }

    #[inline]
    pub fn fields_of(&self, record: &Record) -> &Fields {
        match record.form() {
            Form::WithMetadata { .. } => &self.with_metadata,
            _ => &self.plain,
        }
    }
}

/// Where else the value at `path` is, once `include_metadata` has put the body under `data` and
/// copies of the metadata beside it.
fn other_places(path: &Path, removes: bool) -> Vec<Path> {
    let parsed = |text: String| text.parse::<Path>().ok();
    let copies = |header: &str| {
        let spellings =
            HEADER_COPIES.map(|copy| [format!("{copy}.{header}"), pointer(&[copy, header])]);
        spellings.into_iter().flatten().chain([format!("@headers.{header}")])
    };
    let text = path.as_str();
    let mut places = Vec::new();
    if let Some(name) = path.metadata_name().filter(|_| is_metadata(path)) {
        match name.strip_prefix("properties.").unwrap_or(name) {
            "headers" => places.extend(HEADER_COPIES.map(str::to_owned)),
            name => match name.strip_prefix("headers.") {
                Some(header) => places.extend(copies(header)),
                None => places.push(name.to_owned()),
            },
        }
        return places.into_iter().filter_map(parsed).collect();
    }
    let names: Vec<_> = path.segments().into_iter().flatten().map(name_of).collect();
    if let [copy, header @ ..] = &names[..]
        && HEADER_COPIES.contains(&&**copy)
        && !header.is_empty()
    {
        places.extend(copies(&header.join(".")));
    }
    let is_copy = names
        .first()
        .is_some_and(|name| parsed(format!("@{name}")).is_some_and(|own| is_metadata(&own)));
    match text.as_bytes() {
        [b'$'] => {}
        // To drop the copy of a timestamp is not to drop the body's own.
        _ if is_copy && removes => {}
        [b'$', b'.' | b'[', ..] => places.push(format!("$.data{}", &text[1..])),
        [b'/', ..] => places.push(format!("/data{text}")),
        _ if text == "data" || names.first().is_some_and(|first| first == "data") => {}
        _ => {
            let nested = names.iter().map(String::as_str);
            places.push(pointer(&["data"].into_iter().chain(nested).collect::<Vec<_>>()));
            places.push(pointer(&["data", text]));
        }
    }
    if !(is_copy && removes) {
        places.extend(View::BODY_ECHOES.into_iter().flat_map(copies));
    }
    places.into_iter().filter_map(parsed).collect()
}

fn name_of(segment: &Segment) -> String {
    match segment {
        Segment::Key(key) => key.clone(),
        Segment::Index(index) => index.to_string(),
    }
}

fn pointer(names: &[&str]) -> String {
    names.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect()
}
