//! Reads one file in batches, from its start or from a bookmark.

use std::io;
use std::path::Path;

use faucet_common_files::{Boundary, End, Format, Framer, Input, Mark, archive, read_text};
use faucet_core::policy::Limits;
use faucet_core::{Error, Result, Row, cause};
use tokio_util::sync::CancellationToken;

use crate::FileSourceConfig;
use crate::bookmark::{Bookmark, RowOffsets};
use crate::intact::Intact;
use crate::objects::Objects;
use crate::parser::{Parsed, Parser};
use crate::pipe::{self, Pipe};
use crate::table::Table;

/// Opens files the same way each time.
pub struct Opener {
    pub config: FileSourceConfig,
    pub limits: Limits,
    pub stop: CancellationToken,
    pub keeps_position: bool,
    /// Set if the files are in S3.
    pub objects: Option<Objects>,
}

pub struct Reader {
    framer: Framer,
    parser: Parser,
    /// The end of the last row; the default before the first.
    reached: Mark,
}

pub fn unreadable(name: impl std::fmt::Display, error: &io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::NotFound => "; check path, which is relative to the working directory",
        io::ErrorKind::IsADirectory => {
            "; name the files in it with a glob, such as DIRECTORY/*.csv"
        }
        _ => "",
    };
    Error::fatal(format!("cannot read {name}: {}{advice}", cause(error)))
}

impl Opener {
    pub fn open(&self, path: &Path) -> Result<Reader> {
        let name = match pipe::is_standard_input(path) {
            true => "stdin".to_owned(),
            false => path.display().to_string(),
        };
        let format = self.config.format.of(path).map_err(|text| Error::fatal(text).at(&name))?;
        let limit = match format {
            Format::Messages => archive::longest_line(self.limits.max_record_bytes),
            _ => self.limits.max_record_bytes,
        };
        let (text, format) = match format {
            Format::Parquet => (self.parquet(path), Format::Jsonl),
            _ => (self.text(path), format),
        };
        let text = text.map_err(|error| unreadable(&name, &error))?;
        let framer =
            Framer::new(text, Boundary::new(format, self.config.csv.dialect(format)), limit);
        let table = format.is_table().then(|| Table::new(self.config.csv, format));
        Ok(Reader {
            framer: if self.keeps_position { framer.fingerprinting() } else { framer },
            parser: Parser {
                name,
                format,
                value_format: self.config.value_format,
                limits: self.limits,
                table,
            },
            reached: Mark::default(),
        })
    }

    fn text(&self, path: &Path) -> io::Result<Input> {
        let (compression, encoding) = (self.config.compression.of(path), self.config.encoding);
        if let Some(objects) = &self.objects {
            return read_text(objects.read(path), compression, encoding);
        }
        if !pipe::is_pipe(path) {
            return read_text(Intact::open(path)?, compression, encoding);
        }
        match read_text(Pipe::open(path, self.stop.clone())?, compression, encoding) {
            Err(error) if error.kind() == Framer::STOPPED => Ok(Box::new(io::empty())),
            text => text,
        }
    }

    /// Parquet is read from its end, so an object or a pipe is first copied to a file with no name.
    #[cfg(feature = "parquet")]
    fn parquet(&self, path: &Path) -> io::Result<Input> {
        let copy = |mut bytes: Box<dyn io::Read + Send>| {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut bytes, &mut file).map(|_| file)
        };
        let file = match &self.objects {
            Some(objects) => copy(objects.read(path))?,
            None if pipe::is_pipe(path) => {
                match copy(Box::new(Pipe::open(path, self.stop.clone())?)) {
                    Err(error) if error.kind() == Framer::STOPPED => {
                        return Ok(Box::new(io::empty()));
                    }
                    file => file?,
                }
            }
            None => std::fs::File::open(path)?,
        };
        Ok(Box::new(faucet_common_parquet::JsonLines::new(file)?))
    }

    #[cfg(not(feature = "parquet"))]
    fn parquet(&self, _: &Path) -> io::Result<Input> {
        Err(io::Error::other("parquet is not in this build; build faucet with --features parquet"))
    }

    /// A reader whose next row is the first that `bookmark` does not cover.
    pub fn resume(&self, path: &Path, bookmark: Bookmark) -> Result<Reader> {
        let at = |mark| -> Result<Option<Reader>> {
            let mut reader = self.open(path)?;
            Ok(reader.seek(mark)?.then_some(reader))
        };
        if let Some(mut reader) = at(bookmark.before)? {
            if reader.next(1)?.is_some() && reader.reached == bookmark.end {
                return Ok(reader);
            }
            // The last row was caught half-written, so it is read again, whole.
            if bookmark.open
                && self.starts_with(path, bookmark.end)?
                && let Some(reader) = at(bookmark.before)?
            {
                return Ok(reader);
            }
        }
        tracing::info!("{} was replaced, and is read from its start", path.display());
        self.open(path)
    }

    fn starts_with(&self, path: &Path, mark: Mark) -> Result<bool> {
        self.open(path)?.skip_to(mark)
    }
}

impl Reader {
    /// From one to `most` rows, or `None` at the end.
    pub fn next(&mut self, most: usize) -> Result<Option<(Vec<Row>, RowOffsets)>> {
        self.read(most).map_err(|error| self.failed(&error))
    }

    fn read(&mut self, most: usize) -> io::Result<Option<(Vec<Row>, RowOffsets)>> {
        loop {
            // Each row above a table's first record may change how the next is cut.
            let at_top = self.parser.table.as_ref().is_some_and(|table| !table.has_columns());
            let Some(piece) = self.framer.next_piece(if at_top { 1 } else { most })? else {
                return Ok(None);
            };
            let Parsed { rows, ends } = self.parser.parse(&piece, self.framer.ahead())?;
            if let Some(table) = self.parser.table.as_ref().filter(|_| at_top) {
                self.framer.boundary = Boundary::new(self.parser.format, table.dialect);
            }
            if !rows.is_empty() {
                let before = std::mem::replace(&mut self.reached, self.framer.mark());
                let open = piece.frames.last().is_some_and(|frame| frame.end != End::Boundary);
                return Ok(Some((
                    rows,
                    RowOffsets::new(before, piece.start, piece.text, ends, open),
                )));
            }
        }
    }

    /// Moves to the end of a row, and says whether the text up to it is what it was.
    fn seek(&mut self, mark: Mark) -> Result<bool> {
        // Reading the first row takes in what holds for all: a header, an array's bracket.
        Ok(mark == Mark::default() || (self.next(1)?.is_some() && self.skip_to(mark)?))
    }

    fn skip_to(&mut self, mark: Mark) -> Result<bool> {
        self.framer.skip_to(mark.offset).map_err(|error| self.failed(&error))?;
        self.reached = self.framer.mark();
        Ok(self.reached == mark)
    }

    fn failed(&self, error: &io::Error) -> Error {
        unreadable(format_args!("{}:{}", self.parser.name, self.framer.line()), error)
    }
}
