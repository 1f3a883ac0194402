//! The rules of the join. Nothing here reads a clock, a file or a socket, or takes a lock.
//!
//! [`resolve`] follows a thread's wait to the block requests at its root, and knows nothing of
//! spans. [`decide`] says which span a wait or a request belongs to.
#![warn(missing_docs)]

pub mod decide;
pub mod resolve;
