//! Which components are failing, for `health_check` to serve.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{ComponentId, Kind};

/// What is wrong with a component that is still running, and may recover.
#[derive(Debug, Clone)]
pub struct Fault {
    /// The latest thing that the component reported.
    pub message: String,
    /// When it began to fail, whatever it has reported since.
    pub since: SystemTime,
}

/// The members of a pipeline, or with no id the extensions.
pub type Group = (Option<ComponentId>, Vec<(Kind, ComponentId)>);

#[derive(Default)]
struct Board {
    groups: Vec<Group>,
    faults: HashMap<(Kind, ComponentId), Fault>,
}

/// The components of the running config, and their faults.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Board>>);

impl Health {
    /// The members of each running pipeline, and the extensions.
    pub fn groups(&self) -> Vec<Group> {
        self.0.lock().groups.clone()
    }

    /// None while the component works.
    pub fn fault(&self, kind: Kind, id: &ComponentId) -> Option<Fault> {
        self.0.lock().faults.get(&(kind, id.clone())).cloned()
    }

    pub(super) fn set_groups(&self, groups: Vec<Group>) {
        self.0.lock().groups = groups;
    }

    /// A fault that lasts keeps the time at which it began.
    pub(super) fn report(&self, kind: Kind, id: &ComponentId, message: Option<&str>) {
        let (key, faults) = ((kind, id.clone()), &mut self.0.lock().faults);
        let since = faults.remove(&key).map_or_else(SystemTime::now, |fault| fault.since);
        faults.extend(message.map(|message| (key, Fault { message: message.into(), since })));
    }
}
