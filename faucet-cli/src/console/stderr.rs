//! Writes to standard error on a thread of its own. A reader that has stopped, as in
//! `faucet run 2>&1 | stuck`, must not hold up the tasks that are to end the run.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

/// How long a line is waited for. After that it waits in the queue, with those that follow it.
const PATIENCE: Duration = Duration::from_secs(1);
/// Lines past this many are dropped while the reader takes none.
const QUEUED_LINES: usize = 10_000;

struct Writer {
    lines: SyncSender<Vec<u8>>,
    written: Receiver<()>,
    unwritten: usize,
}

static WRITER: LazyLock<Mutex<Writer>> = LazyLock::new(|| {
    let (lines, queue) = mpsc::sync_channel::<Vec<u8>>(QUEUED_LINES);
    let (done, written) = mpsc::channel();
    std::thread::spawn(move || {
        for line in queue {
            // A closed stderr is no reason to stop moving records.
            let _ = io::stderr().write_all(&line);
            let _ = done.send(());
        }
    });
    Mutex::new(Writer { lines, written, unwritten: 0 })
});

pub fn write(line: &[u8]) {
    let mut writer = WRITER.lock().expect("no holder panics");
    writer.unwritten -= writer.written.try_iter().count();
    if writer.lines.try_send(line.to_vec()).is_ok() {
        writer.unwritten += 1;
        if writer.unwritten == 1 {
            writer.wait();
        }
    }
}

/// Before the process ends, waits for the queued lines for as long as the reader takes them.
pub fn flush() {
    WRITER.lock().expect("no holder panics").wait();
}

impl Writer {
    fn wait(&mut self) {
        while self.unwritten > 0 && self.written.recv_timeout(PATIENCE).is_ok() {
            self.unwritten -= 1;
        }
    }
}
