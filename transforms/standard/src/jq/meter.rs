//! Stops a program that loops, recurses or grows without end.
//!
//! jaq has no limits of its own, but it asks for its table of terms each time it evaluates one.
//! That is where the meter counts, and from where it unwinds.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use faucet_core::RowError;
use jaq_core::data::HasLut;
use jaq_core::{DataT, Lut};
use jaq_json::Val;

use super::memory::Growth;
use super::program::Program;
use crate::failed;

#[cfg(panic = "abort")]
compile_error!(
    "jq stops a runaway program by unwinding; remove panic = \"abort\" from the profile"
);

/// The terms that a program may evaluate for any record, and for each of its bytes besides.
const BASE_TERMS: usize = 10_000_000;
const TERMS_A_BYTE: usize = 100;

/// Half of the stack that Rust gives a thread.
const MAX_STACK_BYTES: usize = 1 << 20;

/// Tells jaq what its programs run on.
pub struct Metered;

impl DataT for Metered {
    type V<'a> = Val;
    type Data<'a> = &'a Meter<'a>;
}

pub struct Meter<'a> {
    pub program: &'a Program,
    left: Cell<usize>,
    stack_start: usize,
    growth: Growth,
}

impl<'a> Meter<'a> {
    pub fn new(program: &'a Program, record_bytes: usize) -> Self {
        let left = record_bytes.saturating_mul(TERMS_A_BYTE).saturating_add(BASE_TERMS).into();
        Self { program, left, stack_start: stack_position(), growth: Growth::default() }
    }
}

impl<'a> HasLut<'a, Metered> for &'a Meter<'a> {
    #[inline]
    fn lut(&self) -> &'a Lut<Metered> {
        let Some(left) = self.left.get().checked_sub(1) else {
            stop(failed("the program does not finish on this record; look for a loop with no end"))
        };
        self.left.set(left);
        if self.stack_start.abs_diff(stack_position()) > MAX_STACK_BYTES {
            stop(failed("the program recurses too deeply on this record"));
        }
        self.growth.check();
        &self.program.filter.lut
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(&marker).addr()
}

/// Unlike a panic this prints nothing, and unlike a jq error no `try` can catch it.
#[cold]
pub fn stop(why: RowError) -> ! {
    resume_unwind(Box::new(why))
}

/// Runs a metered program. A stop, or a panic in jaq, is that row's error.
pub fn guarded(run: impl FnOnce() -> Result<(), RowError>) -> Result<(), RowError> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|cause| {
        Err(cause.downcast().map_or_else(|_| failed("the interpreter failed on it"), |stop| *stop))
    })
}
