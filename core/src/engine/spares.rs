//! What a component that a reload stops can leave for its successor, such as a listening socket.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

type ByName = HashMap<String, Box<dyn Any + Send>>;

/// Holds things only while a reload is under way. What nobody has taken by its end is dropped.
#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<Option<ByName>>>);

impl Spares {
    /// Keeps `spare` for a successor. Outside a reload it is dropped at once.
    pub fn leave<T: Send + 'static>(&self, name: String, spare: T) {
        if let Some(spares) = &mut *self.0.lock() {
            spares.insert(name, Box::new(spare));
        }
    }

    /// Takes what was left under `name`. None if nothing was, or if it is not a `T`.
    pub fn take<T: 'static>(&self, name: &str) -> Option<T> {
        self.0.lock().as_mut()?.remove(name)?.downcast().ok().map(|spare| *spare)
    }

    /// For a component that one of them is in the way of.
    pub fn drop_all(&self) {
        self.0.lock().iter_mut().for_each(ByName::clear);
    }

    pub(super) fn open(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub(super) fn close(&self) {
        self.0.lock().take();
    }
}
