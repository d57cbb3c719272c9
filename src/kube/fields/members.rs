//! An object's members by name. A diff opens dozens of small objects, which a tree would be slow to build for.

use std::borrow::Cow;

/// Up to this many members are searched in turn. More are kept sorted.
const FEW: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct ByName<'a, T>(Vec<(Cow<'a, str>, T)>);

impl<T> Default for ByName<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Of members with one name, the last holds.
impl<'a, T> FromIterator<(Cow<'a, str>, T)> for ByName<'a, T> {
    fn from_iter<I: IntoIterator<Item = (Cow<'a, str>, T)>>(members: I) -> Self {
        let mut members: Vec<_> = members.into_iter().collect();
        members.reverse();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        Self(members)
    }
}

impl<'a, T> ByName<'a, T> {
    /// No two members have the same name.
    pub(super) fn distinct(members: Vec<(Cow<'a, str>, T)>) -> Self {
        if members.len() <= FEW { Self(members) } else { members.into_iter().collect() }
    }

    pub(super) fn get(&self, name: &str) -> Option<&T> {
        let found = match self.0.len() {
            ..=FEW => self.0.iter().find(|member| member.0 == name),
            _ => self.0.get(self.0.binary_search_by(|member| (*member.0).cmp(name)).ok()?),
        };
        found.map(|(_, value)| value)
    }

    /// In no particular order.
    pub(super) fn all(&self) -> &[(Cow<'a, str>, T)] {
        &self.0
    }

    pub(super) fn into_sorted(mut self) -> Vec<(Cow<'a, str>, T)> {
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        self.0
    }
}
