//! Names every public item of release 0.1.0 with its signature, so that a breaking change fails `cargo test`.
//!
//! The compiler makes the assertions here: these files stop compiling when an item is removed, is renamed,
//! changes its signature or loses a trait. Only the values of constants are checked at run time.
//!
//! - A function or a tuple variant is assigned to a function pointer of its exact type.
//! - A generic function is called from a function that has the released bounds, so narrower bounds fail.
//! - `implements!` lists the traits of a type.
//!
//! Add new items when they are released. A change to an existing line means that users' code breaks too.

use std::panic::{RefUnwindSafe, UnwindSafe};

/// Compiles only if the type has all the traits.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$type>();
        };
    };
}

mod client;
mod message;
mod pull;
mod server;
mod settings;

/// The traits that the compiler infers from a type's fields. A change to a private field can remove them.
trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}

#[cfg(feature = "cli")]
const _: fn() -> std::process::ExitCode = wireloop::cli::main;
