//! An inspection as text that fits one screen.

use std::fmt::{self, Formatter};

use indicatif::{HumanBytes, HumanCount};
use jiff::Timestamp;

use super::{Count, Inspection, Origin};
use crate::printable;

const ORIGINS: usize = 6;
const ERRORS: usize = 3;
const BY: usize = 10;
const WIDTH: usize = 100;
const NAME_WIDTH: usize = 28;

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (report, now) = (&self.report, Timestamp::now());
        write!(f, "{} ({}): {}", printable(&report.queue), report.kind, HumanCount(self.messages))?;
        if self.messages != report.total {
            write!(f, " of {}", HumanCount(report.total))?;
        }
        f.write_str(if report.total == 1 { " message" } else { " messages" })?;
        let (Some(smallest), Some(largest)) = (self.smallest_bytes, self.largest_bytes) else {
            return Ok(());
        };
        let [all, least, mean, most] =
            [self.bytes, smallest, self.bytes / self.messages, largest].map(HumanBytes);
        write!(f, ", {all}\n\nsize          {least} to {most}, {mean} on average")?;
        match self.oldest.zip(self.newest) {
            Some((oldest, newest)) => write!(
                f,
                "\nage           oldest {}, newest {}",
                since(oldest, now),
                ago(newest, now)
            )?,
            None => f.write_str("\nage           unknown, since no message has a timestamp")?,
        }
        write!(f, "\nrouting key   {}", in_line(&self.routing_keys))?;
        write!(f, "\ncontent type  {}", in_line(&self.content_types))?;
        if self.origins.iter().any(|origin| origin.queue.is_some() || origin.reason.is_some()) {
            self.write_origins(f, now)?;
        }
        write_counts(f, "ERROR", &self.errors, ERRORS)?;
        write_counts(f, "BY", self.by.as_deref().unwrap_or_default(), BY)
    }
}

impl Inspection {
    fn write_origins(&self, f: &mut Formatter<'_>, now: Timestamp) -> fmt::Result {
        let (shown, rest) = self.origins.split_at(self.origins.len().min(ORIGINS));
        let row = |origin: &Origin| {
            let name = |name: &Option<String>| cut(name.as_deref().unwrap_or("(none)"), NAME_WIDTH);
            let oldest = origin.oldest.map(|time| since(time, now)).unwrap_or_default();
            let newest = origin.newest.map(|time| ago(time, now)).unwrap_or_default();
            [
                HumanCount(origin.count).to_string(),
                name(&origin.queue),
                name(&origin.reason),
                oldest,
                newest,
            ]
        };
        let head = ["COUNT", "FROM", "WHY", "SINCE", "LATEST"].map(str::to_owned);
        let rows: Vec<_> = [head].into_iter().chain(shown.iter().map(row)).collect();
        let [a, b, c] = [1, 2, 3]
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        f.write_str("\n")?;
        for [count, queue, reason, oldest, newest] in rows {
            let line = format!("{count:>9}  {queue:a$}  {reason:b$}  {oldest:c$}  {newest}");
            write!(f, "\n{}", line.trim_end())?;
        }
        write_rest(f, rest.len(), rest.iter().map(|origin| origin.count).sum())
    }
}

fn write_counts(f: &mut Formatter<'_>, title: &str, counts: &[Count], most: usize) -> fmt::Result {
    if counts.is_empty() {
        return Ok(());
    }
    let (shown, rest) = counts.split_at(counts.len().min(most));
    write!(f, "\n\n{:>9}  {title}", "COUNT")?;
    for own in shown {
        write!(f, "\n{:>9}  {}", HumanCount(own.count).to_string(), name_of(own, WIDTH - 11))?;
    }
    write_rest(f, rest.len(), rest.iter().map(|own| own.count).sum())
}

fn write_rest(f: &mut Formatter<'_>, groups: usize, count: u64) -> fmt::Result {
    match groups {
        0 => Ok(()),
        _ => write!(
            f,
            "\n{:>9}  in {groups} more, which --json lists",
            HumanCount(count).to_string()
        ),
    }
}

/// As many as fit one line.
fn in_line(counts: &[Count]) -> String {
    let mut line = String::new();
    for (index, own) in counts.iter().enumerate() {
        let item = format!("{} {}", name_of(own, 40), HumanCount(own.count));
        if index > 0 && line.len() + item.len() > WIDTH - 32 {
            return format!("{line}, and {} more", counts.len() - index);
        }
        line += if index > 0 { ", " } else { "" };
        line += &item;
    }
    line
}

fn name_of(count: &Count, width: usize) -> String {
    match count.value.as_deref() {
        None => "(none)".to_owned(),
        Some("") => "(empty)".to_owned(),
        Some(value) => cut(&printable(value), width),
    }
}

fn cut(text: &str, width: usize) -> String {
    match text.chars().count() > width {
        true => text.chars().take(width - 1).chain(['…']).collect(),
        false => text.to_owned(),
    }
}

fn since(time: Timestamp, now: Timestamp) -> String {
    format!("{} ({})", time.strftime("%Y-%m-%d %H:%MZ"), ago(time, now))
}

fn ago(time: Timestamp, now: Timestamp) -> String {
    match now.as_second() - time.as_second() {
        ..-60 => "in the future".to_owned(),
        seconds @ ..120 => format!("{} s ago", seconds.max(0)),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}
