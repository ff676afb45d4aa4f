//! Runs real containers, each test on a throwaway host.
#![allow(clippy::unwrap_used)]

mod containers;
mod images;
mod logins;
mod node;
mod security;
mod survival;

/// The test harness owns `main`, so the runtime's helper is entered before it.
// SAFETY: the section holds pointers to functions of this type, which the loader calls once.
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
#[used]
static ENTER_HELPER: extern "C" fn() = {
    extern "C" fn enter() {
        keelson_runtime::run_helper_if_invoked();
    }
    enter
};
