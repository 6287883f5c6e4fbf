//! The metadata of an array: only what is true of each of its records.

use faucet_core::Record;
use faucet_core::outgoing::{Body, BodyShape};
use faucet_core::record::Message;

/// Removes from `shared` what `other` does not have alike.
pub fn keep_shared(shared: &mut Message, other: &Message) {
    for (own, other) in [
        (&mut shared.exchange, &other.exchange),
        (&mut shared.routing_key, &other.routing_key),
        (&mut shared.key, &other.key),
    ] {
        own.take_if(|own| Some(&*own) != other.as_ref());
    }
    // It warns that something may have been seen before.
    shared.redelivered |= other.redelivered;
    shared.properties.keep_shared(&other.properties);
    if let Some(own) = shared.headers.as_mut().filter(|own| Some(&**own) != other.headers.as_ref())
    {
        own.0.retain(|header| other.headers.as_ref().is_some_and(|all| all.0.contains(header)));
    }
}

/// Removes what is about one message or its body, even where all records had it alike.
pub fn for_array(mut shared: Message, array: &Record) -> Message {
    (shared.tombstone, shared.row) = (false, None);
    shared.properties.message_id = None;
    shared.properties.expiration = None;
    if let Ok(Body { relabel: Some(as_json), .. }) = Body::new(&array.view(), BodyShape::default())
    {
        as_json.apply(&mut shared);
    }
    shared.headers.take_if(|headers| headers.0.is_empty());
    shared
}
