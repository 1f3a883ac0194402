//! Builds the peers that take minutes, so that `make interop` finds them in the cache.
//!
//! It is an example because `cargo test` builds those with the features that the suites have.

use deepspan_integration_tests::{reference, rig};

fn main() {
    println!("{}", reference::binary().display());
    println!("{}", reference::jaeger().display());
    if rig::has_release() {
        println!("{}", rig::release().display());
    }
}
