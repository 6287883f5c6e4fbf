//! Turns records into the frames that publish them.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use faucet_common_amqp::ExchangeKind;
use faucet_common_amqp::wire::Publish;
use faucet_core::record::{Header, Message, Origin, View};
use faucet_core::{Error, ErrorKind, Record, Result, RowError, Template};

use crate::risk::Risks;
use crate::{CHANNEL, RabbitmqSink};

/// The longest `expiration` that RabbitMQ takes: ten years, in milliseconds.
const LONGEST_EXPIRATION: u64 = 315_360_000_000;
/// About the size of the frames before a body.
const HEAD_BYTES: usize = 96;
/// The headers that hold further routing keys.
const COPY_HEADERS: [&str; 2] = ["CC", "BCC"];

/// One row, ready for the socket.
#[derive(Debug, Clone, Default)]
pub struct Encoded {
    /// The frames before the body.
    pub head: Bytes,
    pub body: Bytes,
    pub risks: Risks,
}

pub struct Encoder {
    config: Arc<RabbitmqSink>,
    routing_key: Option<Template>,
    brokers: Vec<String>,
    bcc_varies: bool,
    frame_max: usize,
}

impl Encoder {
    pub fn new(config: &Arc<RabbitmqSink>, frame_max: usize) -> Self {
        Self {
            config: Arc::clone(config),
            routing_key: config.routing_keys().next(),
            brokers: config.connection.identities(),
            bcc_varies: config.keeps_copies
                || config.shape.headers.get("BCC").is_some_and(|keys| keys.as_constant().is_none()),
            frame_max,
        }
    }

    /// Fails as a whole only if a record would go back to where it came from.
    pub fn encode(&self, records: &[Record]) -> Result<Vec<Result<Encoded, RowError>>> {
        let mut out = BytesMut::with_capacity(records.len() * HEAD_BYTES);
        let encode = |record: &Record| {
            let view = record.view();
            let (exchange, key) = match self.route(&view) {
                Ok(route) => route,
                Err(error) => return Ok(Err(error)),
            };
            self.refuse_loop(&view, &exchange, &key)?;
            Ok(self.frames(&view, &exchange, &key, &mut out))
        };
        records.iter().map(encode).collect()
    }

    fn route<'a>(&'a self, view: &'a View<'_>) -> Result<(Cow<'a, str>, Cow<'a, [u8]>), RowError> {
        let about = |what: &'static str| move |error: RowError| error.at(format_args!("no {what}"));
        let exchange = if self.config.verbatim {
            let own = view.message()?.and_then(|message| message.exchange.as_ref()?.as_str());
            own.unwrap_or_default().into()
        } else {
            self.config.exchange.render(view, ErrorKind::Route).map_err(about("exchange"))?
        };
        let key = match &self.routing_key {
            Some(template) => {
                match template.render(view, ErrorKind::Route).map_err(about("routing key"))? {
                    Cow::Borrowed(key) => Cow::Borrowed(key.as_bytes()),
                    Cow::Owned(key) => Cow::Owned(key.into_bytes()),
                }
            }
            None => view
                .message()?
                .and_then(|message| message.routing_key.as_deref())
                .unwrap_or_default()
                .into(),
        };
        Ok((exchange, key))
    }

    fn refuse_loop(&self, view: &View<'_>, exchange: &str, key: &[u8]) -> Result<()> {
        let Origin::Queue { queue, broker, .. } = &*view.record().position.origin else {
            return Ok(());
        };
        let arrived_so = |message: &Message| {
            let ignores_key = self.config.exchange_kind == Some(ExchangeKind::Fanout);
            message.exchange.as_ref().is_some_and(|own| own == exchange)
                && (ignores_key || message.routing_key.as_deref() == Some(key))
        };
        let loops = match exchange {
            "" => key == queue.as_bytes(),
            _ => view.message().ok().flatten().is_some_and(arrived_so),
        };
        if loops && broker.split('\n').any(|source| self.brokers.iter().any(|own| own == source)) {
            return Err(Error::fatal(format!(
                "exchange {exchange:?} with key {:?} leads back to queue {queue:?}, so the pipeline would feed its own input; change the exchange or the routing key",
                String::from_utf8_lossy(key)
            )));
        }
        Ok(())
    }

    fn frames(
        &self,
        view: &View<'_>,
        exchange: &str,
        routing_key: &[u8],
        out: &mut BytesMut,
    ) -> Result<Encoded, RowError> {
        let config = &*self.config;
        let body = config.shape.body(view, config.compression)?;
        let mut message = config.shape.message(view, &body)?;
        message.properties.delivery_mode = Some(if config.persistent { 2 } else { 1 });
        if config.verbatim
            && let Some(source) = view.message()?
        {
            message.properties.delivery_mode = source.properties.delivery_mode;
            message.properties.user_id.clone_from(&source.properties.user_id);
        }
        if config.keeps_copies {
            // An edit would give a message that had no content type one.
            if view.message()?.is_some_and(|source| source.properties.content_type.is_none()) {
                message.properties.content_type = None;
            }
            for name in COPY_HEADERS {
                if let Some(keys) = view.message()?.and_then(|source| source.header(name)) {
                    message.set_header(name.into(), keys.clone());
                }
            }
        }
        refuse_invalid(&message)?;
        let mandatory = config.mandatory && config.confirm;
        let publish = Publish {
            channel: CHANNEL,
            exchange: exchange.as_bytes(),
            routing_key,
            mandatory,
            message: &message,
            body_bytes: body.bytes.len(),
        };
        publish.encode(out, self.frame_max).map_err(|oversize| {
            let kind = if oversize.is_in_route() { ErrorKind::Route } else { ErrorKind::TooLarge };
            RowError::new(kind, oversize.to_string())
        })?;
        let templated = config.fixed_exchange().is_none().then_some(exchange);
        let mut risks = Risks::of(body.bytes.len(), templated, &message);
        // A body that is the whole record already tells rows with different copies apart.
        if self.bcc_varies
            && (config.shape.value_field.is_some() || view.message()?.is_some())
            && let Some(copies) = message.header("BCC")
        {
            risks.add_blind_route(exchange, routing_key, copies);
        }
        let payload = view.record().payload();
        let body = if std::ptr::eq(&*body.bytes, &**payload) {
            payload.clone()
        } else {
            body.bytes.into_owned().into()
        };
        Ok(Encoded { head: out.split().freeze(), body, risks })
    }
}

/// Catches what the broker would answer by closing the channel.
fn refuse_invalid(message: &Message) -> Result<(), RowError> {
    if let Some(expiration) = &message.properties.expiration
        && expiration
            .as_str()
            .and_then(|text| text.parse().ok())
            .is_none_or(|ms: u64| ms > LONGEST_EXPIRATION)
    {
        let problem = format!(
            "expiration {expiration:?} is not a whole number of milliseconds, up to ten years"
        );
        return Err(RowError::new(ErrorKind::Encode, problem));
    }
    match COPY_HEADERS
        .into_iter()
        .find(|name| !matches!(message.header(name), None | Some(Header::Array(_))))
    {
        Some(name) => Err(RowError::new(
            ErrorKind::Encode,
            format!("the header {name} must be a list of routing keys"),
        )),
        None => Ok(()),
    }
}
