//! What all Kubernetes objects share.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer};

pub type Annotations = BTreeMap<String, String>;

/// A digest of an object's namespace and UID: eight bytes where the text takes sixty.
///
/// The namespace is part of it because anyone can write any UID into an owner reference, but only
/// one in the owner's namespace is real.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u64);

impl ObjectId {
    pub fn new(namespace: &str, uid: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (namespace, uid).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Orders the versions of one kind of object. One that is not a number counts as the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "Option<String>")]
pub struct ResourceVersion(u64);

impl ResourceVersion {
    /// For a change of which we know only that we missed it.
    pub const LATEST: Self = Self(u64::MAX);
}

impl From<Option<String>> for ResourceVersion {
    fn from(text: Option<String>) -> Self {
        Self(text.and_then(|text| text.parse().ok()).unwrap_or_default())
    }
}

/// Text that is borrowed from the input, unless it has an escape.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Reads `null` as Kubernetes does: like a field that is not there.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
