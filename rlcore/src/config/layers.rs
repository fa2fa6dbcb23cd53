//! The merged layers of a config, which remember who set each key.

use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};

/// The values from one source.
#[derive(Clone)]
pub(super) struct Layer {
    /// The source, as messages call it.
    pub name: String,
    pub values: Dict,
}

/// What sort of source a layer is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    BuiltIn,
    /// A default that a command or an adapter brings.
    Suggested,
    File,
    /// A variable or a flag.
    Override,
}

#[derive(Clone, Default)]
pub(crate) struct Layers {
    pub(super) merged: Figment,
    /// Weakest first.
    origins: Vec<(Origin, Value)>,
}

impl Layers {
    /// Lays `layer` over the others.
    pub(super) fn push(&mut self, origin: Origin, layer: &Layer) {
        self.merged = std::mem::take(&mut self.merged).merge(layer.clone());
        self.origins.push((origin, layer.values.clone().into()));
    }

    /// That of the strongest layer which sets a dotted key, or any key below it.
    pub(super) fn origin(&self, key: &str) -> Origin {
        let strongest = self.origins.iter().rfind(|(_, values)| values.find_ref(key).is_some());
        strongest.map_or(Origin::BuiltIn, |(origin, _)| *origin)
    }

    /// The name of the layer that sets a dotted key.
    pub(super) fn source(&self, key: &str) -> Option<&str> {
        self.merged.find_metadata(key).map(|metadata| &*metadata.name)
    }
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.name.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}
