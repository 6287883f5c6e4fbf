//! What a pass does with each message.

use bytes::Bytes;
use faucet_common_amqp::wire::{Incoming, UNREADABLE_HEADERS, decode_properties};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Header, Message, Position, ValueFormat};
use faucet_core::{Record, Result};

use super::gather::Spool;
use super::lap::Phase;
use super::reader::Delivery;
use super::{Pass, put_back};
use crate::queue::select::Verdict;
use crate::store::queue::message_of;

impl Pass {
    pub(super) fn receive(&mut self, channel: u16, incoming: Incoming) -> Result<()> {
        let Some(mut delivery) = self.reader.receive(channel, incoming)? else { return Ok(()) };
        self.window.saw(delivery.body.len() + delivery.properties.len());
        if self.selector.is_choosy() {
            // A rare match would otherwise keep the whole of a read buffer alive.
            let Delivery { exchange, routing_key, properties, body, .. } = &mut delivery;
            let parts = [&mut exchange.0, &mut routing_key.0, properties, body];
            let mut whole = Bytes::from(parts.each_ref().map(|part| &part[..]).concat());
            parts.into_iter().for_each(|part| *part = whole.split_to(part.len()));
        }
        let (message, is_readable) = decode(&delivery);
        if self.put_back.is_some() {
            self.watch(&delivery, &message);
        }
        self.lap.taken += 1;
        match &mut self.lap.phase {
            Phase::Settling(spool) | Phase::Gathering(spool) => {
                spool.add(&delivery, self.lap.watch.level(&message))?;
            }
            Phase::Streaming | Phase::Replaying(_) => {
                self.sort(delivery, message, is_readable, false)
            }
        }
        Ok(())
    }

    /// Changes the course of a lap of a quorum queue, if this message calls for that.
    fn watch(&mut self, delivery: &Delivery, message: &Message) {
        self.lap.is_among_returns = delivery.redelivered;
        // Those that have spent a delivery come first. They must not wait for a destination, where
        // each kill would spend another, nor be gathered.
        if delivery.redelivered {
            self.lap.is_urgent |=
                message.header("x-delivery-count").and_then(Header::as_i64) > Some(1);
            let is_first = self.lap.first_round == 1 && self.lap.taken == 0;
            if is_first && self.purpose.removes && self.depth.is_some() {
                self.lap.refreshes = true;
                self.progress.warn(format!(
                    "messages in {} have spent deliveries, so all are first published again, in order",
                    self.queue
                ));
            }
            return;
        }
        let many_stay = !self.purpose.removes || self.selector.is_choosy() || self.stayed() > 0;
        let lap = &mut self.lap;
        // No copy can come in the first round, so there it can wait for the best moment.
        let is_early = delivery.receipt.round == lap.first_round
            && !lap.watch.keeps_turn(lap.target, lap.taken);
        let overtakes = lap.watch.sees_priorities(message) && many_stay && !is_early;
        let is_copy = lap.watch.is_first_copy(&delivery.body, message);
        if matches!(lap.phase, Phase::Streaming) && (overtakes || is_copy) && self.failure.is_none()
        {
            lap.phase = Phase::Settling(Spool::new());
        }
    }

    pub(super) fn sort_gathered(&mut self, delivery: Delivery, is_copy: bool) {
        let (message, is_readable) = decode(&delivery);
        self.sort(delivery, message, is_readable, is_copy);
    }

    fn sort(&mut self, delivery: Delivery, message: Message, is_readable: bool, is_copy: bool) {
        let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
        if !is_readable {
            self.progress.warn(format!(
                "a message in {} has headers that cannot be decoded; a copy of it, also one that stays in a quorum queue, has their bytes in {UNREADABLE_HEADERS}",
                self.queue
            ));
        }
        // The count is from 1, and the numbers in hand are from 0.
        self.handled += 1;
        let position = Position::new(&self.origin, self.handled);
        let record = Record::from_body(delivery.body, decoding, message.into(), position);
        let is_judged = self.is_selecting && !is_copy && !self.lap.refreshes;
        let taken = match (is_judged, &self.next) {
            (false, _) => None,
            (true, None) => self.judge(&record, is_readable),
            (true, Some(_)) => self.judge(&unparked(&record), is_readable),
        };
        self.lap.seen += u64::from(!is_copy);
        self.lap.taken_again += u64::from(is_copy);
        let number = self.in_hand.add(delivery.receipt, record, is_copy);
        if taken.is_none() || !self.purpose.removes {
            self.in_hand.stays(number);
        }
        if let Some(taken) = taken {
            self.outbox.add(number, taken);
        }
    }

    /// What to send for a message, if anything.
    fn judge(&mut self, record: &Record, is_readable: bool) -> Option<Record> {
        self.read += 1;
        let verdict = match is_readable || !(self.purpose.removes || self.selector.is_choosy()) {
            true => self.selector.judge(record),
            false => Verdict::Unjudged("its headers cannot be decoded".to_owned()),
        };
        let taken = match verdict {
            Verdict::Other => return None,
            Verdict::Unjudged(reason) => {
                self.progress.update(|report| {
                    report.unjudged += 1;
                    report.add_reason(&reason);
                });
                return None;
            }
            Verdict::Stuck(reason) => {
                self.progress.update(|report| {
                    report.refused += 1;
                    report.add_reason(reason);
                });
                None
            }
            Verdict::Take(record) => Some(record),
        };
        self.matched += 1;
        self.is_selecting &= self.selector.limit.is_none_or(|limit| self.matched < limit);
        taken
    }
}

fn unparked(record: &Record) -> Record {
    let mut message = message_of(record);
    faucet_source_rabbitmq::unpark(&mut message);
    record.clone().with_metadata(message)
}

/// The message as it first came to the queue, and whether its headers could be read.
fn decode(delivery: &Delivery) -> (Message, bool) {
    let (mut message, fault) = decode_properties(delivery.properties.clone())
        .unwrap_or_else(|fault| (Message::default(), Some(fault)));
    message.exchange = Some(delivery.exchange.clone());
    message.routing_key = Some(delivery.routing_key.clone());
    message.redelivered = delivery.redelivered;
    put_back::restore(&mut message);
    (message, fault.is_none())
}
