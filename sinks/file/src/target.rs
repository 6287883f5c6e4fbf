//! Where the bytes go: a file that grows, one that replaces another, or a stream.

use std::io;

use crate::encoder::{Encoder, Group};

pub trait Target: Send {
    /// Writes the whole group, starting new parts as they fill.
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()>;

    /// Ends a run that failed.
    fn abandon(self: Box<Self>, _encoder: &mut Encoder) {}

    /// Ends a run that was asked to stop before its sources had ended.
    fn stop(self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        self.finish(encoder)
    }

    /// Ends a run that went well.
    fn finish(self: Box<Self>, _encoder: &mut Encoder) -> io::Result<()> {
        Ok(())
    }
}
