//! Which JSON a column's type becomes.

use std::collections::HashMap;

use faucet_common_postgres::wire::Wire;
use faucet_core::{Result, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Number,
    Json,
    Bytes,
    Timestamp,
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub scalar: Scalar,
    /// How many array types lie around it, with domains between them.
    pub arrays: u8,
}

pub struct Column {
    pub name: String,
    /// The name in JSON, with its colon.
    pub label: Vec<u8>,
    pub kind: Type,
}

/// Follows domains and arrays down to the type whose text counts.
const LAYERS: &str = "WITH RECURSIVE layer (asked, type, arrays, depth) AS (
        SELECT oid, oid, 0, 0 FROM pg_type WHERE oid = ANY ('{IDS}')
        UNION ALL
        SELECT asked, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            arrays + (typtype <> 'd')::int, depth + 1
        FROM layer JOIN pg_type ON oid = type
        WHERE typtype = 'd' OR typoutput = 'array_out'::regproc AND typdelim = ','
    )
    SELECT DISTINCT ON (asked) asked, type, arrays FROM layer ORDER BY asked, depth DESC";

/// The types that have been looked up, by their ids.
#[derive(Default)]
pub struct Types(HashMap<u32, Type>);

impl Types {
    pub async fn columns(
        &mut self,
        wire: &mut Wire,
        list: Vec<(String, u32)>,
    ) -> Result<Vec<Column>> {
        let unknown = list.iter().filter(|(_, id)| !self.0.contains_key(id));
        let unknown = Vec::from_iter(unknown.map(|(_, id)| id.to_string()));
        if !unknown.is_empty() {
            for row in wire.query(&LAYERS.replace("IDS", &unknown.join(","))).await? {
                let kind = Type { scalar: scalar(row.number(1)?), arrays: row.number(2)? };
                self.0.insert(row.number(0)?, kind);
            }
        }
        let column = |(name, id): (String, u32)| {
            let mut label = Vec::new();
            json::write_str(&mut label, &name);
            label.push(b':');
            // An old change may be of a type that has since been dropped.
            let kind = self.0.get(&id).copied().unwrap_or(Type { scalar: Scalar::Text, arrays: 0 });
            Column { name, label, kind }
        };
        Ok(list.into_iter().map(column).collect())
    }
}

/// The ids of built-in types never change.
fn scalar(id: u32) -> Scalar {
    match id {
        16 => Scalar::Bool,
        17 => Scalar::Bytes,
        // The three integers, oid, the two floats and numeric.
        20 | 21 | 23 | 26 | 700 | 701 | 1700 => Scalar::Number,
        114 | 3802 => Scalar::Json,
        1114 | 1184 => Scalar::Timestamp,
        _ => Scalar::Text,
    }
}
