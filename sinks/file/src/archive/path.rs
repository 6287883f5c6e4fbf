//! A `path` with `{date}`, `{hour}`, `{part}` and `{{ field }}` in it, and the names that it gives.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use faucet_common_files::Compression;
use faucet_core::json::{Json, Kind};
use faucet_core::record::View;
use faucet_core::{ErrorKind, Path, RowError, Template};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::names::PART;

pub const DATE: &str = "{date}";
pub const HOUR: &str = "{hour}";
/// Marks the place of a part's id in a series' name. No value can hold it.
const ID: char = '\0';
const ID_BYTES: usize = 31;
/// What file systems allow in one name, and S3 in a key.
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 1024;

pub struct PathTemplate {
    pieces: Vec<Piece>,
    time_field: Option<Path>,
    /// The hour that was last asked for, counted from 1970, with its date and its hour of the day.
    hour: (i64, String, String),
}

enum Piece {
    Text(String),
    Value(Template),
    Date,
    Hour,
    Id,
}

/// The first word in single braces that stands for nothing, such as `{year}`.
pub fn unknown_mark(path: &str) -> Option<&str> {
    path.match_indices('{').find_map(|(start, _)| {
        let mark = &path[start..=start + path[start..].find('}')?];
        let word = &mark[1..mark.len() - 1];
        let is_word =
            !word.is_empty() && word.chars().all(|own| own.is_alphanumeric() || own == '_');
        (is_word && !path[..start].ends_with('{') && ![DATE, HOUR, PART].contains(&mark))
            .then_some(mark)
    })
}

pub fn is_template(path: &str) -> bool {
    [DATE, HOUR, "{{"].iter().any(|mark| path.contains(mark))
}

impl PathTemplate {
    pub fn new(path: &str, time_field: Option<Path>) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), path);
        while !rest.is_empty() {
            let next = [DATE, HOUR, PART, "{{"].iter().filter_map(|mark| rest.find(mark)).min();
            let (piece, length) = match next.unwrap_or(rest.len()) {
                0 if rest.starts_with(DATE) => (Piece::Date, DATE.len()),
                0 if rest.starts_with(HOUR) => (Piece::Hour, HOUR.len()),
                0 if rest.starts_with(PART) => (Piece::Id, PART.len()),
                0 => {
                    let end = rest.find("}}").map_or(rest.len(), |at| at + 2);
                    (Piece::Value(rest[..end].parse()?), end)
                }
                end => (Piece::Text(rest[..end].to_owned()), end),
            };
            pieces.push(piece);
            rest = &rest[length..];
        }
        let mut template =
            Self { pieces, time_field, hour: (i64::MIN, String::new(), String::new()) };
        template.place_id(path)?;
        Ok(template)
    }

    /// With no `{part}`, the id goes before the extensions.
    fn place_id(&mut self, path: &str) -> Result<(), String> {
        let is_id = |piece: &&Piece| matches!(piece, Piece::Id);
        if !self.pieces.iter().any(|piece| is_id(&piece)) {
            let mut last = match self.pieces.pop_if(|piece| matches!(piece, Piece::Text(_))) {
                Some(Piece::Text(text)) => text,
                _ => String::new(),
            };
            let extensions =
                if Compression::Auto.of(path.as_ref()) == Compression::None { 1 } else { 2 };
            let name = last.rfind('/').map_or(0, |at| at + 1);
            let dots = last.rmatch_indices('.').map(|(at, _)| at).filter(|at| *at >= name);
            let after = last.split_off(dots.take(extensions).last().unwrap_or(last.len()));
            self.pieces.extend([Piece::Text(last + "-"), Piece::Id, Piece::Text(after)]);
        }
        let example = self.example();
        match example.split_once(ID) {
            Some((_, after)) if !after.contains(['/', ID]) => {}
            _ => return Err("{part} belongs in the file's own name, once".into()),
        }
        match is_too_long(&example) {
            true => Err("it is too long for a file's name".into()),
            false => Ok(()),
        }
    }

    pub fn has_time(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Date | Piece::Hour))
    }

    /// Whether two rows that come together can be for different series.
    pub fn depends_on_rows(&self) -> bool {
        self.time_field.is_some()
            || self.pieces.iter().any(|piece| matches!(piece, Piece::Value(_)))
    }

    /// The directory that holds every file, with its last slash. It may be empty.
    pub fn root(&self) -> &str {
        match self.pieces.first() {
            Some(Piece::Text(text)) => &text[..text.rfind('/').map_or(0, |at| at + 1)],
            _ => "",
        }
    }

    /// The hidden file that holds the columns of this archive, and of no other under its root.
    /// A stored format: the path's fixed words after the root, joined by `-`.
    #[cfg(any(test, feature = "parquet"))]
    pub fn columns_file(&self) -> String {
        let fixed = self.pieces.iter().map(|piece| match piece {
            Piece::Text(text) => text,
            _ => " ",
        });
        let fixed: String = fixed.collect();
        let words = fixed[self.root().len()..].split(|own: char| !own.is_alphanumeric());
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        format!("{}.{}.columns", self.root(), &name[..name.floor_char_boundary(200)])
    }

    /// The name of a series that it could give.
    pub fn example(&self) -> String {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Value(_) => "x".into(),
            Piece::Date => now.date().to_string(),
            Piece::Hour => format!("{:02}", now.hour()),
            Piece::Id => ID.into(),
        };
        self.pieces.iter().map(text).collect()
    }

    /// Puts in `name` the series that a row belongs to: the name of its parts, less their ids.
    pub fn series(
        &mut self,
        view: &View<'_>,
        now: Timestamp,
        name: &mut String,
    ) -> Result<(), RowError> {
        let time = self.time_field.as_ref().map_or(Ok(now), |field| time_at(field, view))?;
        let hour = time.as_second().div_euclid(3600)
            - i64::from(time.as_second() % 3600 == 0 && time.subsec_nanosecond() < 0);
        if hour != self.hour.0 {
            let time = Offset::UTC.to_datetime(time);
            self.hour = (hour, time.date().to_string(), format!("{:02}", time.hour()));
        }
        name.clear();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => name.push_str(text),
                Piece::Date => name.push_str(&self.hour.1),
                Piece::Hour => name.push_str(&self.hour.2),
                Piece::Id => name.push(ID),
                Piece::Value(template) => match &*template.render(view, ErrorKind::Route)? {
                    "" => {
                        return Err(unroutable(format!(
                            "{template} is empty, so it names no file"
                        )));
                    }
                    value if value.len() > LONGEST_NAME => return Err(too_long()),
                    value => escape(value, name),
                },
            }
        }
        if is_too_long(name) { Err(too_long()) } else { Ok(()) }
    }
}

fn is_too_long(series: &str) -> bool {
    let length = |name: &str| name.len() + if name.contains(ID) { ID_BYTES - 1 } else { 0 };
    series.len() + ID_BYTES > LONGEST_NAME
        && (length(series) > LONGEST_PATH
            || series.split('/').any(|name| length(name) > LONGEST_NAME))
}

fn too_long() -> RowError {
    unroutable(
        "its values make a name that is too long for a file; shorten them, or hash them".into(),
    )
}

fn unroutable(message: String) -> RowError {
    RowError::new(ErrorKind::Route, message)
}

/// Percent-encodes as Hive does, which query engines undo. They pass over a name that starts with
/// a dot or an underscore, and MinIO refuses one that is `..` but for its spaces.
fn escape(value: &str, out: &mut String) {
    for (at, own) in value.char_indices() {
        let is_special = matches!(
            own,
            '"' | '#' | '%' | '\'' | '*' | '/' | ':' | '=' | '?' | '\\' | '{' | '[' | ']' | '^'
        );
        let is_bad_start = at == 0 && (matches!(own, '.' | '_') || own.is_whitespace());
        if is_special || own.is_ascii_control() || is_bad_start {
            for byte in own.encode_utf8(&mut [0; 4]).bytes() {
                write!(out, "%{byte:02X}").expect("memory takes any write");
            }
        } else {
            out.push(own);
        }
    }
}

fn time_at(field: &Path, view: &View<'_>) -> Result<Timestamp, RowError> {
    let unfit = |what: &str| unroutable(format!("the time_field {:?} is {what}", field.as_str()));
    let text = field.find(view)?.ok_or_else(|| unfit("missing"))?.into_json();
    let value = Json::trusted(&text);
    let time = match value.kind() {
        Kind::String | Kind::Number => value.scalar_text().and_then(|text| time_of(&text)),
        other => return Err(unfit(other.described())),
    };
    time.ok_or_else(|| {
        unfit("neither an ISO 8601 time nor a count from 1970; cast it to a timestamp")
    })
}

/// A number means the same as text, since a CSV file has only text. One that starts with a century
/// and has a date's length is no count: `20260301` would be in 1970, and `20260301091500` in 2612.
fn time_of(text: &str) -> Option<Timestamp> {
    let Ok(count) = text.parse() else { return iso_8601(text) };
    let may_be_date = matches!(text.get(..2), Some("19" | "20")) && !text.contains('.');
    match text.len() {
        4 | 6 | 8 if may_be_date => iso_8601(text),
        14 if may_be_date => iso_8601(&format!("{}T{}", &text[..8], &text[8..])),
        _ => counted(count),
    }
}

/// A time with no offset is taken to be in UTC.
fn iso_8601(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces
        .to_numeric_offset()
        .or(pieces.time_zone_annotation().is_none().then_some(Offset::UTC))?;
    offset.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default())).ok()
}

/// Its size tells seconds from thousandths, millionths and billionths.
fn counted(count: f64) -> Option<Timestamp> {
    let mut seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|unit| (count / unit).floor());
    Timestamp::from_second(seconds.find(|seconds| seconds.abs() < 1e11)? as i64).ok()
}

/// Gives parts ids that sort as they were given, and that no other writer gives.
pub struct Ids {
    writer: u32,
    last: Timestamp,
}

impl Default for Ids {
    fn default() -> Self {
        Self {
            writer: RandomState::new().hash_one(std::process::id()) as u32,
            last: Timestamp::MIN,
        }
    }
}

impl Ids {
    /// The name of a series' next part.
    pub fn name(&mut self, series: &str) -> String {
        self.last = Timestamp::now().max(self.last + SignedDuration::from_micros(1));
        let (second, micros) =
            (self.last.strftime("%Y%m%dT%H%M%S"), self.last.subsec_microsecond());
        series.replace(ID, &format!("{second}{micros:06}Z-{:08x}", self.writer))
    }
}

#[cfg(test)]
mod tests {
    use faucet_core::Record;
    use faucet_core::record::Position;

    use super::*;

    fn series(path: &str, time_field: Option<&str>, row: &str) -> Result<String, String> {
        let mut template = PathTemplate::new(path, time_field.map(|field| field.parse().unwrap()))?;
        let (record, mut name) =
            (Record::from_json(row.to_owned(), Position::row(1)), String::new());
        let found = template.series(&record.view(), Timestamp::UNIX_EPOCH, &mut name);
        found.map(|()| name.replace(ID, "ID")).map_err(|error| error.message)
    }

    #[test]
    fn id_goes_before_the_extensions_or_where_it_is_asked_for() {
        for (path, name) in [
            ("a.b/{date}/{hour}.v1.jsonl.gz", "a.b/1970-01-01/00.v1-ID.jsonl.gz"),
            ("{{ a.b }}", "7-ID"),
            ("a.b/c", "a.b/c-ID"),
            ("{{ /a/b }}/{part}.parquet", "7/ID.parquet"),
        ] {
            assert_eq!(series(path, None, r#"{"a":{"b":7}}"#).unwrap(), name);
        }
        assert!(series("{part}/a", None, "{}").unwrap_err().contains("own name"));
        assert_eq!(Ids::default().name("\0").len(), ID_BYTES);
    }

    #[test]
    fn time_is_read_from_text_or_any_count_and_moved_to_utc() {
        let hour = |time: &str| series("{date}/{hour}", Some("at"), &format!(r#"{{"at":{time}}}"#));
        for time in [
            "\"2026-03-02T01:30:00+02:00\"",
            "\"2026-03-01 23:00\"",
            "1772407800.5",
            "1772407800000",
            "1772407800000000000",
        ] {
            assert_eq!(hour(time).unwrap(), "2026-03-01/23-ID", "{time}");
        }
        for time in ["null", "\"soon\"", "1e30", "202603", "\"2026\""] {
            assert!(hour(time).unwrap_err().contains("time_field"), "{time}");
        }
    }

    #[test]
    fn archives_under_one_root_keep_their_columns_apart() {
        let file = |path| PathTemplate::new(path, None).unwrap().columns_file();
        assert_eq!(
            file("s3://b/lake/day={date}/orders.parquet"),
            "s3://b/lake/.day-orders-parquet.columns"
        );
        assert_eq!(file("{{ a }}.parquet"), ".parquet.columns");
    }
}
