//! A set of labels.

pub const NAME: &str = "__name__";

/// Sorted by name. As in Prometheus, an empty value is the same as none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Labels(Vec<(String, String)>);

impl Labels {
    /// None if a name is repeated.
    pub fn from_distinct(mut pairs: Vec<(String, String)>) -> Option<Self> {
        pairs.sort_unstable();
        if pairs.windows(2).any(|two| two[0].0 == two[1].0) {
            return None;
        }
        pairs.retain(|(_, value)| !value.is_empty());
        Some(Self(pairs))
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(name))
    }

    /// The label's value, or empty if there is none.
    pub fn get(&self, name: &str) -> &str {
        self.position(name).map_or("", |position| &self.0[position].1)
    }

    /// Adds or replaces a label. An empty value removes it.
    pub fn set(&mut self, name: &str, value: &str) {
        match (self.position(name), value) {
            (Ok(position), "") => drop(self.0.remove(position)),
            (Ok(position), _) => value.clone_into(&mut self.0[position].1),
            (Err(_), "") => {}
            (Err(position), _) => self.0.insert(position, (name.into(), value.into())),
        }
    }

    /// Adds a label, unless it has a value already.
    pub fn set_if_absent(&mut self, name: &str, value: &str) {
        if self.get(name).is_empty() {
            self.set(name, value);
        }
    }

    /// Removes a label, and returns its value.
    pub fn take(&mut self, name: &str) -> String {
        self.position(name).map(|position| self.0.remove(position).1).unwrap_or_default()
    }

    /// Removes the labels whose names pass `is_wanted`, and returns them.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Self(self.0.extract_if(.., |(name, _)| is_wanted(name)).collect())
    }

    /// Names and values, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// An estimate of what it holds on the heap.
    pub fn memory_bytes(&self) -> usize {
        let text: usize = self.iter().map(|(name, value)| name.len() + value.len() + 16).sum();
        text + self.0.capacity() * size_of::<(String, String)>()
    }
}

impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for Labels {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| self.set(name.as_ref(), value.as_ref()));
    }
}
