//! A switch with which tests turn off the fast paths, to show that those change no output.
//!
//! A fast path decides only whether it applies, and leaves every refusal to the general code. Each one must ask
//! [`is_on`]. Outside tests that is a constant, and costs nothing.

#[cfg(test)]
thread_local! {
    static IS_OFF: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[cfg(not(test))]
#[inline(always)]
pub fn is_on() -> bool {
    true
}

#[cfg(test)]
pub fn is_on() -> bool {
    !IS_OFF.get()
}

/// Runs a deterministic scenario with the fast paths and without, and panics at the first difference in its output.
#[cfg(test)]
pub fn assert_no_drift<T: PartialEq + std::fmt::Debug>(scenario: impl Fn() -> Vec<T>) {
    let [fast, general] = [false, true].map(|is_off| {
        IS_OFF.set(is_off);
        scenario()
    });
    IS_OFF.set(false);
    for index in 0..fast.len().max(general.len()) {
        assert_eq!(fast.get(index), general.get(index), "output {index} differs without the fast paths");
    }
}
