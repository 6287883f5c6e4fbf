//! What a message says of its own body, and how that changes when the body is written anew.

use bytes::Bytes;

use super::charset::Charset;
use super::{Compression, undecodable};
use crate::RowError;
use crate::record::{Header, Message, Text};

// A Kafka record has no properties, so its labels are headers. The `rabbitmq.` ones are those that
// faucet's own sink and Confluent's connector write.
const TYPE_HEADERS: &[&str] =
    &["content-type", "content_type", "contentType", "rabbitmq.content.type"];
const ENCODING_HEADERS: &[&str] =
    &["content-encoding", "content_encoding", "contentEncoding", "rabbitmq.content.encoding"];
const CELERY_HEADERS: &[&str] = &["compression", "rabbitmq.compression"];

/// The `type` that RabbitMQ gives a message whose body is still in AMQP 1.0 sections.
const AMQP10: &str = "amqp-1.0";

const TOKENS: [(&str, Compression); 10] = [
    ("gzip", Compression::Gzip),
    ("x-gzip", Compression::Gzip),
    ("deflate", Compression::Deflate),
    ("zlib", Compression::Deflate),
    ("zstd", Compression::Zstd),
    ("bzip2", Compression::Bzip2),
    ("x-bzip2", Compression::Bzip2),
    ("identity", Compression::None),
    ("binary", Compression::None),
    ("", Compression::None),
];

/// What Celery calls gzip is zlib's format.
const CELERY_NAMES: [(&str, Compression); 3] = [
    ("application/x-gzip", Compression::Deflate),
    ("application/zstd", Compression::Zstd),
    ("application/x-bz2", Compression::Bzip2),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Json,
    MessagePack,
    /// Any other type, or none.
    Other,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Labels<'a> {
    pub content_type: Option<&'a Text>,
    content_encoding: Option<&'a Text>,
    celery: Option<&'a Text>,
    pub is_amqp10: bool,
}

impl<'a> Labels<'a> {
    pub fn of(message: Option<&'a Message>) -> Self {
        let Some(message @ Message { properties, .. }) = message else { return Self::default() };
        let header = |names| label_header(message, names).map(|(_, text)| text);
        Self {
            content_type: properties.content_type.as_ref().or_else(|| header(TYPE_HEADERS)),
            content_encoding: (properties.content_encoding.as_ref())
                .or_else(|| header(ENCODING_HEADERS)),
            celery: header(CELERY_HEADERS).filter(|name| name.starts_with(b"application/")),
            is_amqp10: properties.kind.as_ref().is_some_and(|kind| kind == AMQP10),
        }
    }

    /// The content type, then its parameters.
    fn type_parts(self) -> impl Iterator<Item = &'a [u8]> {
        let text = self.content_type.map_or(&[][..], |text| text);
        text.split(|byte| *byte == b';').map(<[u8]>::trim_ascii)
    }

    pub fn media(self) -> Media {
        let essence = self.type_parts().next().unwrap_or_default();
        let suffix = essence.rsplit(|byte| b"/+".contains(byte)).next().unwrap_or_default();
        let is = |names: &[&str]| names.iter().any(|name| same(suffix, name));
        if is(&["json", "x-json"]) {
            Media::Json
        } else if is(&["msgpack", "x-msgpack", "vnd.msgpack", "messagepack", "x-messagepack"]) {
            Media::MessagePack
        } else {
            Media::Other
        }
    }

    /// Spring joins the list with a colon, or with a comma as HTTP does.
    fn tokens(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let text = self.content_encoding.map_or(&[][..], |text| text);
        text.split(|byte| b",:".contains(byte)).map(<[u8]>::trim_ascii)
    }

    /// In the order in which they were applied.
    pub fn compressions(self) -> impl DoubleEndedIterator<Item = Compression> {
        let celery = self.celery.and_then(|name| look_up(&CELERY_NAMES, name));
        let listed = self.tokens().filter_map(|token| look_up(&TOKENS, token));
        celery.into_iter().chain(listed).filter(|compression| *compression != Compression::None)
    }

    pub fn charset(self) -> Result<Charset, RowError> {
        let stated = self.type_parts().skip(1).find_map(|parameter| {
            let (name, value) =
                parameter.split_at(parameter.iter().position(|byte| *byte == b'=')?);
            same(name.trim_ascii(), "charset").then(|| unquoted(value[1..].trim_ascii()))
        });
        match stated.filter(|label| !same(label, "binary")) {
            None => Ok(self.tokens().find_map(Charset::named).unwrap_or(Charset::UTF_8)),
            Some(label) => Charset::named(label).ok_or_else(|| {
                undecodable(format!("the body's charset, {}, is unknown", label.escape_ascii()))
            }),
        }
    }

    /// A label that is neither a compression nor a charset that faucet knows. Producers put all
    /// sorts of things there, so it matters only once the body proves unreadable.
    pub fn unknown(self) -> Option<&'a [u8]> {
        self.unknown_celery().or_else(|| self.tokens().find(|token| is_unknown(token)))
    }

    pub fn unknown_celery(self) -> Option<&'a [u8]> {
        self.celery.map(|name| &name[..]).filter(|name| look_up(&CELERY_NAMES, name).is_none())
    }

    /// As HTTP's `Content-Type` and `Content-Encoding`: a charset goes in the first, and only
    /// compressions in the second.
    pub fn for_http(self) -> [Option<Bytes>; 2] {
        let has_charset =
            || self.type_parts().any(|part| same(&part[..part.len().min(7)], "charset"));
        let charset =
            self.tokens().find(|name| Charset::named(name).is_some_and(|it| !it.is_utf8()));
        let content_type = match (self.content_type, charset.filter(|_| !has_charset())) {
            (own, None) => own.map(|own| own.0.clone()),
            (own, Some(charset)) => {
                let own = own.map_or(&b"text/plain"[..], |own| own);
                Some([own, b"; charset=", charset].concat().into())
            }
        };
        let known = self.compressions().map(|compression| compression.name().as_bytes());
        let codings = Vec::from_iter(known.chain(self.tokens().filter(|name| same(name, "br"))));
        [content_type, (!codings.is_empty()).then(|| codings.join(&b", "[..]).into())]
    }

    /// The `content_encoding` once the body has only this compression.
    fn encoding_with(self, compression: Compression) -> Option<Text> {
        let own = (compression != Compression::None).then(|| compression.name().as_bytes());
        let unknown = self.tokens().filter(|token| is_unknown(token));
        // Celery tells a binary body by this word.
        let is_charset = |token: &&[u8]| {
            Charset::named(token).is_some() || (own.is_none() && same(token, "binary"))
        };
        let tokens: Vec<_> = unknown.chain(own).chain(self.tokens().filter(is_charset)).collect();
        (!tokens.is_empty()).then(|| Text(tokens.join(&b", "[..]).into()))
    }
}

fn same(text: &[u8], name: &str) -> bool {
    text.eq_ignore_ascii_case(name.as_bytes())
}

fn unquoted(text: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = text { inner } else { text }
}

fn look_up(names: &[(&str, Compression)], text: &[u8]) -> Option<Compression> {
    names.iter().find(|(name, _)| same(text, name)).map(|(_, compression)| *compression)
}

fn is_unknown(token: &[u8]) -> bool {
    look_up(&TOKENS, token).is_none() && Charset::named(token).is_none()
}

fn label_header<'a>(message: &'a Message, names: &[&str]) -> Option<(&'a Text, &'a Text)> {
    message.headers.as_ref()?.0.iter().find_map(|(name, value)| match value {
        Header::String(text) if names.iter().any(|own| same(name, own)) => Some((name, text)),
        _ => None,
    })
}

/// Changes the header that holds a label. Returns whether there is one.
fn set_label_header(message: &mut Message, names: &[&str], value: Option<&Text>) -> bool {
    let Some(name) = label_header(message, names).map(|(name, _)| name.clone()) else {
        return false;
    };
    let headers = message.headers.get_or_insert_default();
    match value {
        Some(value) => headers.set(name, Header::String(value.clone())),
        None => headers.0.retain(|(own, _)| *own != name),
    }
    true
}

/// A Celery worker goes by its own header, and reads no compression in `content_encoding`.
fn is_celery(message: &Message) -> bool {
    Labels::of(Some(message)).celery.is_some()
        || ["lang", "task", "id"].iter().all(|name| message.header(name).is_some())
}

/// How the labels of a body that was written anew differ from its source's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Relabel {
    /// The type of the body's format, for a message that has none of its own or loses it.
    pub content_type: Option<&'static str>,
    /// The body is in another format or charset, so none of the source's labels holds.
    pub(crate) replaces: bool,
    /// Unset while the body is compressed as the source's labels say.
    pub(crate) compression: Option<Compression>,
    pub(crate) keeps_sections: bool,
}

impl Relabel {
    pub(crate) const KEEP: Self =
        Self { content_type: None, replaces: false, compression: None, keeps_sections: false };

    #[inline]
    pub(crate) const fn to(content_type: &'static str) -> Self {
        Self { content_type: Some(content_type), replaces: true, ..Self::KEEP }
    }

    /// The algorithm to use for this message, when a sink asks for `compression`.
    pub(crate) fn algorithm(compression: Compression, message: Option<&Message>) -> Compression {
        match compression {
            Compression::Gzip if message.is_some_and(is_celery) => Compression::Deflate,
            other => other,
        }
    }

    /// A message with none of the source's metadata but the labels that the body still needs.
    pub(crate) fn labels_alone(source: Option<&Message>) -> Message {
        let mut message = Message::default();
        let labels = Labels::of(source);
        message.properties.content_type = labels.content_type.cloned();
        message.properties.content_encoding = labels.content_encoding.cloned();
        message.properties.kind = labels.is_amqp10.then(|| Text::from_static(AMQP10));
        if let Some(name) = labels.celery {
            message.set_header(Text::from_static(CELERY_HEADERS[0]), Header::String(name.clone()));
        }
        message
    }

    /// Makes a copy of the source's message tell the truth about the new body.
    #[inline]
    pub fn apply(self, message: &mut Message) {
        let content_type = self.content_type.map(Text::from_static);
        if !self.keeps_sections {
            message.properties.kind.take_if(|kind| *kind == *AMQP10);
        }
        let for_celery = self.compression.is_some() && is_celery(message);
        if self.replaces {
            if message.headers.is_some() {
                set_label_header(message, TYPE_HEADERS, content_type.as_ref());
                set_label_header(message, ENCODING_HEADERS, None);
                set_celery_header(message, Compression::None);
            }
            message.properties.content_type = content_type;
            message.properties.content_encoding = None;
        } else if message.properties.content_type.is_none()
            && label_header(message, TYPE_HEADERS).is_none()
        {
            message.properties.content_type = content_type;
        }
        if let Some(compression) = self.compression {
            set_compression(message, compression, for_celery);
        }
    }
}

fn set_compression(message: &mut Message, compression: Compression, for_celery: bool) {
    let listed = if for_celery { Compression::None } else { compression };
    let encoding = Labels::of(Some(message)).encoding_with(listed);
    if message.properties.content_encoding.is_some()
        || !set_label_header(message, ENCODING_HEADERS, encoding.as_ref())
    {
        message.properties.content_encoding = encoding;
    }
    if for_celery {
        set_celery_header(message, compression);
    }
}

fn set_celery_header(message: &mut Message, compression: Compression) {
    let name = CELERY_NAMES.iter().find(|(_, own)| *own == compression);
    let name = name.map(|(name, _)| Text::from_static(name));
    if Labels::of(Some(message)).celery.is_some() {
        set_label_header(message, CELERY_HEADERS, name.as_ref());
    } else if let Some(name) = name {
        message.set_header(Text::from_static(CELERY_HEADERS[0]), Header::String(name));
    }
}
