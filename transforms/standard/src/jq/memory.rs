//! Bounds the memory that a program takes for one record.
//!
//! jaq allocates as it likes, so there are two guards. An operation whose result can be many times
//! its input is checked before it runs. All other growth comes in steps, between which the meter
//! asks [`Growth`].

use std::fmt::{Display, Write};

use faucet_core::{ErrorKind, RowError};
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::native::{Filter, bome, unary, v};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use jaq_core::{Cv, RunPtr};
use jaq_json::{Error, Num, Val, ValR};

use super::dialect;
use super::meter::{Metered, stop};

pub const MAX_BYTES: usize = 256 << 20;

/// What jaq holds for a value, and for a string besides its text.
pub const VALUE_BYTES: usize = size_of::<Val>();
pub const TEXT_BYTES: usize = size_of::<bytes::Bytes>();

/// Products of longer integers take minutes.
const MAX_INTEGER_BITS: u64 = 1 << 20;

pub fn too_large() -> RowError {
    let message = format!("the program needs more than {} MiB for this record", MAX_BYTES >> 20);
    RowError::new(ErrorKind::TooLarge, message)
}

/// Stops the program unless so many parts of that size fit.
#[inline]
pub fn ensure_room(count: usize, bytes_each: usize) {
    if count.saturating_mul(bytes_each) > MAX_BYTES {
        stop(too_large());
    }
}

/// Values share their parts, so a small one can spell a vast text.
pub fn is_vast(value: &impl Display) -> bool {
    struct Room(usize);
    impl Write for Room {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 = self.0.checked_sub(text.len()).ok_or(std::fmt::Error)?;
            Ok(())
        }
    }
    write!(Room(MAX_BYTES), "{value}").is_err()
}

pub fn functions() -> [Filter<RunPtr<Metered>>; 5] {
    [
        ("checked_product", v(2), |call| bome(binary(call, product))),
        ("checked_quotient", v(2), |call| bome(binary(call, quotient))),
        ("split", v(1), |call| {
            unary(call, |text, separator| match (&text, &separator) {
                (Val::TStr(_), Val::TStr(_)) => quotient(text, separator),
                _ => Err(Error::str("split input and separator must be strings")),
            })
        }),
        ("with_room_for_each_byte", v(0), |(_, input)| {
            if let Val::TStr(text) | Val::BStr(text) = &input {
                ensure_room(text.len(), VALUE_BYTES);
            }
            bome(Ok(input))
        }),
        (
            "unless_vast",
            v(0),
            |(_, input)| {
                if is_vast(&input) { stop(too_large()) } else { bome(Ok(input)) }
            },
        ),
    ]
}

fn binary((mut context, _): Cv<'_, Metered>, operator: fn(Val, Val) -> ValR) -> ValR {
    let right = context.pop_var();
    operator(context.pop_var(), right)
}

fn product(left: Val, right: Val) -> ValR {
    match (&left, &right) {
        (Val::TStr(text) | Val::BStr(text), times @ Val::Num(_))
        | (times @ Val::Num(_), Val::TStr(text) | Val::BStr(text)) => {
            ensure_room(jaq_std::ValT::as_f64(times).unwrap_or_default() as usize, text.len());
        }
        (Val::Num(Num::BigInt(a)), Val::Num(Num::BigInt(b)))
            if a.bits() + b.bits() > MAX_INTEGER_BITS =>
        {
            return Err(Error::str("the product has more than 300,000 digits"));
        }
        _ => {}
    }
    left * right
}

fn quotient(left: Val, right: Val) -> ValR {
    const PIECE_BYTES: usize = VALUE_BYTES + TEXT_BYTES;
    if let (Val::TStr(text) | Val::BStr(text), Val::TStr(separator) | Val::BStr(separator)) =
        (&left, &right)
        && text.len() > MAX_BYTES / PIECE_BYTES
    {
        ensure_room(memchr::memmem::find_iter(text, &separator[..]).count(), PIECE_BYTES);
    }
    left / right
}

/// Puts `*` and `/` through their checks, and each output of `..` and `.[]` past the meter.
pub fn adapt(term: &mut Term<&str>) {
    use BinaryOp::{Pipe, Update, UpdateMath};
    const OPERAND: &str = "$operand of an update";
    let checked = |op: Math, left, right| {
        let name = if op == Math::Mul { "checked_product" } else { "checked_quotient" };
        Term::Call(name, vec![left, right])
    };
    let iterates = |term: &Term<&str>| match term {
        Term::Path(_, path) => {
            path.0.iter().any(|(part, _)| matches!(part, Part::Range(None, None)))
        }
        other => matches!(other, Term::Recurse),
    };
    match term {
        // The right side is a term, which the meter counts.
        Term::BinOp(left, Pipe(None), right) if iterates(left) => {
            dialect::for_each_part(left, &mut adapt);
            return adapt(right);
        }
        _ => dialect::for_each_part(term, &mut adapt),
    }
    *term = match std::mem::take(term) {
        Term::BinOp(left, BinaryOp::Math(op @ (Math::Mul | Math::Div)), right) => {
            checked(op, *left, *right)
        }
        Term::BinOp(path, UpdateMath(op @ (Math::Mul | Math::Div)), right) => {
            let update =
                Term::BinOp(path, Update, checked(op, Term::Id, Term::Var(OPERAND)).into());
            Term::BinOp(right, Pipe(Some(Pattern::Var(OPERAND))), update.into())
        }
        many if iterates(&many) => Term::BinOp(many.into(), Pipe(None), Term::Id.into()),
        other => other,
    };
}

#[cfg(target_os = "linux")]
pub use linux::Growth;

/// Only Linux tells what a thread has taken.
#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Growth;

#[cfg(not(target_os = "linux"))]
impl Growth {
    pub fn check(&self) {}
}

#[cfg(target_os = "linux")]
mod linux {
    use std::cell::Cell;

    use rustix::time::{ClockId, Timespec, clock_gettime};

    use super::{MAX_BYTES, stop, too_large};

    /// To take memory takes time, so it looks only when the kernel's tick has passed, and a program
    /// that ends within one is never measured.
    pub struct Growth {
        tick: Cell<Timespec>,
        start: Cell<Option<Usage>>,
    }

    #[derive(Clone, Copy)]
    struct Usage {
        resident: usize,
        /// The pages that this thread was the first to touch, which keeps others' growth apart.
        touched: usize,
    }

    impl Default for Growth {
        fn default() -> Self {
            Self { tick: clock_gettime(ClockId::MonotonicCoarse).into(), start: None.into() }
        }
    }

    impl Growth {
        #[inline]
        pub fn check(&self) {
            let now = clock_gettime(ClockId::MonotonicCoarse);
            if self.tick.replace(now) != now {
                self.measure();
            }
        }

        #[cold]
        fn measure(&self) {
            let Some(now) = usage() else { return };
            let start = self.start.get().unwrap_or(now);
            self.start.set(Some(start));
            let grown = now.resident.saturating_sub(start.resident);
            // A huge page is touched only once, so far more growth needs no proof.
            if grown.min(now.touched - start.touched) > MAX_BYTES || grown > 8 * MAX_BYTES {
                stop(too_large());
            }
        }
    }

    fn usage() -> Option<Usage> {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ');
        let bytes =
            |at| Some(fields.clone().nth(at)?.parse::<usize>().ok()? * rustix::param::page_size());
        Some(Usage { resident: bytes(21)?, touched: bytes(7)? })
    }
}
