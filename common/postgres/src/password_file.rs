//! Reads libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use faucet_core::{Error, Result, cause};
use tokio_postgres::Config;

use crate::url::Host;

/// The file is read for each connection, so that a changed password is picked up.
pub fn find(path: &Path, host: &Host, config: &Config) -> Result<Option<String>> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::fatal(format!("cannot read the passfile {}: {}", path.display(), cause(&error)))
    })?;
    let own_name = std::env::var("USER").unwrap_or_default();
    let user = config.get_user().unwrap_or(&own_name);
    let (port, database) = (host.port.to_string(), config.get_dbname().unwrap_or(user));
    Ok(text.lines().find_map(|line| password_in(line, [&host.name, &port, database, user])))
}

fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = line;
    for wanted in wanted {
        let (field, after) = first_field(rest);
        let after = after.filter(|_| rest.starts_with("*:") || field == wanted)?;
        rest = after;
    }
    Some(first_field(rest).0)
}

/// The text before the first colon that no backslash escapes, and what follows that colon.
fn first_field(text: &str) -> (String, Option<&str>) {
    let (mut field, mut rest) = (String::new(), text.chars());
    while let Some(next) = rest.next() {
        match next {
            ':' => return (field, Some(rest.as_str())),
            '\\' => field.push(rest.next().unwrap_or(next)),
            _ => field.push(next),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fields_survive_escaping_and_match_only_themselves() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let fields: [String; 5] = std::array::from_fn(|_| {
                (0..random.usize(1..4))
                    .filter_map(|_| random.choice([':', '\\', '*', 'é']))
                    .collect()
            });
            let escape = |field: &String| field.chars().flat_map(|it| ['\\', it]).collect();
            let line = fields.each_ref().map::<_, String>(escape).join(":");
            let [host, port, database, user, password] = fields.each_ref().map(String::as_str);
            assert_eq!(password_in(&line, [host, port, database, user]).as_deref(), Some(password));
            assert_eq!(password_in(&line, [host, port, database, "other"]), None);
        }
        assert_eq!(password_in("*:1:*:u:p", ["h", "1", "d", "u"]).as_deref(), Some("p"));
    }
}
