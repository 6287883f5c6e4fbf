//! A connection on the bare protocol, for replication, which the client library lacks, and for
//! rows that are read as slices of the server's own text.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use faucet_common_net::{Server, Transport, broken};
use faucet_core::Error;
use postgres_protocol::message::backend::Header;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::errors;

const READ_BYTES: usize = 128 << 10;
/// A message's tag and length.
const HEADER_BYTES: usize = 5;
/// How long [`Wire::query`] waits for its answer.
const PATIENCE: Duration = Duration::from_secs(60);

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    /// The SQLSTATE, or nothing if the server did not speak.
    pub code: String,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: String::new(), error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// One message from the server.
pub struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

impl Frame {
    pub const DATA_ROW: u8 = b'D';
    pub const ERROR: u8 = b'E';
    pub const NOTICE: u8 = b'N';
    pub const READY: u8 = b'Z';
    pub const ROW_DESCRIPTION: u8 = b'T';

    /// A field of an error or a notice: `C` is its SQLSTATE, `M` its message and `H` its hint.
    pub fn field(&self, name: u8) -> String {
        let found = self.body.split(|byte| *byte == 0).find_map(|own| own.strip_prefix(&[name]));
        String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
    }

    /// Sets `values` to where in the body each value of a data row is, or to `None` for NULL.
    #[inline]
    pub fn values(&self, values: &mut Vec<Option<Range<usize>>>) -> Result<(), Error> {
        let mut body = Reader::new(&self.body);
        values.clear();
        for _ in 0..body.u16()? {
            values.push(body.value()?);
        }
        Ok(())
    }
}

/// Reads the fields of a message.
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

pub fn malformed() -> Error {
    Error::fatal("the server sent a message that is not Postgres's; check the address")
}

macro_rules! numbers {
    ($($type:ident),*) => {$(
        #[inline]
        pub fn $type(&mut self) -> Result<$type, Error> {
            let bytes = *self.rest().first_chunk().ok_or_else(malformed)?;
            self.at += size_of::<$type>();
            Ok($type::from_be_bytes(bytes))
        }
    )*};
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    numbers!(u8, u16, u32, u64, i64);

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// Text that ends with a NUL.
    pub fn text(&mut self) -> Result<&'a str, Error> {
        let rest = self.rest();
        let length = rest.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        self.at += length + 1;
        str::from_utf8(&rest[..length]).map_err(|_| malformed())
    }

    /// The place of a value that follows its length, or `None` for NULL.
    #[inline]
    pub fn value(&mut self) -> Result<Option<Range<usize>>, Error> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length if length as usize > self.rest().len() => Err(malformed()),
            length => {
                self.at += length as usize;
                Ok(Some(self.at - length as usize..self.at))
            }
        }
    }
}

/// A row of a small result. NULL reads as empty text.
pub struct TextRow(Vec<String>);

impl TextRow {
    pub fn text(&self, column: usize) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub fn flag(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    pub fn number<T: std::str::FromStr>(&self, column: usize) -> Result<T, Error> {
        self.text(column).parse().map_err(|_| malformed())
    }
}

/// Text as a literal in SQL.
pub fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

pub struct Wire {
    pub server: Server,
    stream: Box<dyn Transport>,
    input: BytesMut,
    pub(crate) output: BytesMut,
}

impl Wire {
    pub(crate) fn new(stream: Box<dyn Transport>, server: Server) -> Self {
        Self { server, stream, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// The next message that has arrived whole, of whatever kind.
    #[inline]
    pub(crate) fn any_buffered(&mut self) -> Result<Option<Frame>, Error> {
        let Some(header) = Header::parse(&self.input).map_err(|_| malformed())? else {
            return Ok(None);
        };
        let length = header.len() as usize + 1;
        if self.input.len() < length {
            return Ok(None);
        }
        let mut body = self.input.split_to(length).freeze();
        body.advance(HEADER_BYTES);
        Ok(Some(Frame { tag: header.tag(), body }))
    }

    /// The next message that has arrived whole. One that reports an error is a failure.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        match self.any_buffered()? {
            Some(frame) if frame.tag == Frame::ERROR => Err(self.refusal(&frame)),
            other => Ok(other),
        }
    }

    #[cold]
    fn refusal(&self, frame: &Frame) -> Failure {
        let (code, message, hint) = (frame.field(b'C'), frame.field(b'M'), frame.field(b'H'));
        let hint = Some(&*hint).filter(|hint| !hint.is_empty());
        Failure { error: errors::refused(&self.server, &code, &message, hint), code }
    }

    /// Waits for more bytes. It may be cancelled.
    pub async fn fill(&mut self) -> Result<(), Error> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 2 {
            self.input.reserve(READ_BYTES);
        }
        match self.stream.read_buf(&mut self.input).await {
            Ok(0) => Err(errors::closed(&self.server)),
            Ok(_) => Ok(()),
            Err(error) => Err(broken(&self.server, &error)),
        }
    }

    pub async fn receive(&mut self) -> Result<Frame> {
        loop {
            match self.buffered()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    /// If it is cancelled, the next call sends the rest.
    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        let failed = |error| broken(&self.server, &error);
        self.stream.write_all_buf(&mut self.output).await.map_err(failed)?;
        self.stream.flush().await.map_err(failed)
    }

    /// Sends statements, whose answers the caller reads up to [`Frame::READY`].
    pub async fn send(&mut self, sql: &str) -> Result<(), Error> {
        frontend::query(sql, &mut self.output).map_err(unsendable)?;
        self.flush().await
    }

    /// Sends a message of the replication protocol.
    pub async fn send_data(&mut self, data: &[u8]) -> Result<(), Error> {
        frontend::CopyData::new(data).map_err(unsendable)?.write(&mut self.output);
        self.flush().await
    }

    /// Says goodbye, so that the server logs no complaint.
    pub async fn hang_up(&mut self) {
        frontend::terminate(&mut self.output);
        let _gone_already = tokio::time::timeout(Duration::from_secs(1), self.flush()).await;
    }

    /// Passes each message of an answer to `take`. After a refusal the connection can be used again.
    pub async fn answer(&mut self, mut take: impl FnMut(Frame) -> Result<(), Error>) -> Result<()> {
        let mut refusal = None;
        loop {
            match self.receive().await {
                Ok(frame) if frame.tag == Frame::READY => return refusal.map_or(Ok(()), Err),
                Ok(frame) => take(frame)?,
                Err(lost) if lost.code.is_empty() => return Err(refusal.unwrap_or(lost)),
                Err(failure) => refusal = Some(failure),
            }
        }
    }

    /// Bounds a request that should not take long.
    pub async fn in_time<T>(server: Server, request: impl Future<Output = Result<T>>) -> Result<T> {
        let late = || Error::connection(format!("{server} did not answer within {PATIENCE:?}"));
        tokio::time::timeout(PATIENCE, request).await.map_err(|_| late())?
    }

    /// The rows of statements that give few, and give them soon.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        Self::in_time(self.server.clone(), self.long_query(sql)).await
    }

    /// The same for one that always gives a row.
    pub async fn query_one(&mut self, sql: &str) -> Result<TextRow> {
        Ok(self.query(sql).await?.pop().ok_or_else(malformed)?)
    }

    /// The same with no limit on time.
    pub async fn long_query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        self.send(sql).await?;
        let take = |frame: Frame| {
            if frame.tag == Frame::DATA_ROW {
                frame.values(&mut values)?;
                let text = |value: Option<Range<usize>>| {
                    String::from_utf8_lossy(&frame.body[value.unwrap_or_default()]).into_owned()
                };
                rows.push(TextRow(values.drain(..).map(text).collect()));
            }
            Ok(())
        };
        self.answer(take).await?;
        Ok(rows)
    }

    /// The name and type of each column that one statement would give. It is not run.
    pub async fn describe(&mut self, sql: &str) -> Result<Vec<(String, u32)>> {
        frontend::parse("", sql, [], &mut self.output).map_err(unsendable)?;
        frontend::describe(b'S', "", &mut self.output).map_err(unsendable)?;
        frontend::sync(&mut self.output);
        self.flush().await?;
        let mut columns = Vec::new();
        let take = |frame: Frame| {
            if frame.tag == Frame::ROW_DESCRIPTION {
                columns = columns_of(&frame)?;
            }
            Ok(())
        };
        self.answer(take).await?;
        Ok(columns)
    }
}

/// Reads a row description.
pub fn columns_of(frame: &Frame) -> Result<Vec<(String, u32)>, Error> {
    let mut body = Reader::new(&frame.body);
    let count = body.u16()?;
    let column = |_| {
        let (name, _table, _number, type_id) =
            (body.text()?, body.u32()?, body.u16()?, body.u32()?);
        let (_size, _modifier, _format) = (body.u16()?, body.u32()?, body.u16()?);
        Ok((name.to_owned(), type_id))
    };
    (0..count).map(column).collect()
}

pub(crate) fn unsendable(error: std::io::Error) -> Error {
    Error::fatal(format!("cannot send that to Postgres: {error}"))
}
