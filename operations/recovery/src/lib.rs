//! Takes failed rows out of the file or queue that holds them: `dlq inspect` and `dlq replay`, which
//! build an ordinary pipeline for the caller to run, and in `queue` the tools for any queue.

mod census;
mod letters;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
pub mod queue;
mod replay;
mod run;
mod store;

use std::sync::{Mutex, MutexGuard};

pub use census::{Census, in_words};
pub use letters::read_letters;
pub use replay::{Choice, Replay};
pub use store::{Look, Store};

fn lock<T: ?Sized>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}

/// Text from a dead letter, made fit for one line of a terminal.
fn printable(text: &str) -> String {
    const MOST_CHARS: usize = 300;
    let mut shown = String::new();
    for (count, letter) in text.chars().enumerate() {
        match letter {
            _ if count == MOST_CHARS => return shown + "…",
            _ if letter.is_control() => shown.extend(letter.escape_default()),
            _ => shown.push(letter),
        }
    }
    shown
}
