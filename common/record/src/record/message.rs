//! What a broker message carries besides its body, in a form that no broker owns.

use serde::{Deserialize, Serialize};

use super::{Header, Table, Text};

/// Its serde form is stored in dead letters and archives: add fields, never change one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<Text>,
    /// A Kafka record's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Text>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redelivered: bool,
    /// A Kafka record that has no value, as against an empty one: it deletes its key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tombstone: bool,
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Table>,
    /// The other columns of the outbox row that the message was. No broker sink sends them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Table>,
}

/// Declares each property once, for the struct and for access by name.
macro_rules! properties {
    (text: $($text:ident = $name:literal),*; numbers: $($number:ident: $type:ty = $header:ident),*) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Properties {
            $(#[serde(rename = $name, skip_serializing_if = "Option::is_none")] pub $text: Option<Text>,)*
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $number: Option<$type>,)*
        }

        impl Properties {
            pub const NAMES: &[&str] = &[$($name,)* $(stringify!($number),)*];

            pub fn get(&self, name: &str) -> Option<Header> {
                match name {
                    $($name => self.$text.clone().map(Header::String),)*
                    $(stringify!($number) => self.$number.map(Header::$header),)*
                    _ => None,
                }
            }

            /// Clears those that `other` does not have alike.
            pub fn keep_shared(&mut self, other: &Self) {
                $(self.$text.take_if(|own| Some(&*own) != other.$text.as_ref());)*
                $(self.$number.take_if(|own| Some(*own) != other.$number);)*
            }

            /// Sets a property from its text, or clears it.
            pub fn set(&mut self, name: &str, value: Option<Text>) -> Result<(), String> {
                match name {
                    $($name => self.$text = value,)*
                    $(stringify!($number) => {
                        let number = value.map(|text| text.to_string().parse()).transpose();
                        self.$number = number.map_err(|_| {
                            format!("property {name} must be a whole number from 0 to {}", <$type>::MAX)
                        })?;
                    })*
                    _ => return Err(format!("{name:?} is not a message property; use one of {}", Self::NAMES.join(", "))),
                }
                Ok(())
            }
        }
    };
}

properties! {
    text: content_type = "content_type", content_encoding = "content_encoding", correlation_id = "correlation_id",
        reply_to = "reply_to", expiration = "expiration", message_id = "message_id", kind = "type",
        user_id = "user_id", app_id = "app_id", cluster_id = "cluster_id", subject = "subject";
    numbers: delivery_mode: u8 = U8, priority: u8 = U8, timestamp: u64 = Timestamp
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&Header> {
        self.headers.as_ref()?.get(name)
    }

    pub fn set_header(&mut self, name: Text, value: Header) {
        self.headers.get_or_insert_default().set(name, value);
    }

    /// The value that the path `@name` means.
    pub fn get(&self, name: &str) -> Option<Header> {
        match name {
            "exchange" => self.exchange.clone().map(Header::String),
            "routing_key" => self.routing_key.clone().map(Header::String),
            "key" => self.key.clone().map(Header::String),
            "redelivered" => Some(Header::Bool(self.redelivered)),
            "headers" => Some(Header::Table(self.headers.clone().unwrap_or_default())),
            _ => self.properties.get(name),
        }
    }
}
